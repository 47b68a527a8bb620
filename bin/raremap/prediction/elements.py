"""The genes and candidate elements that ABC scores, from reads and peaks or from ABC's lists.

Intervals (`chrom start end`) are 0-based and half-open. An assay is the list of its replicates' BAM files.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.errors import InputFileError
from raremap.formats.bed import INTERVAL_COLUMNS, open_bed, parse_interval_columns
from raremap.formats.gene_names import extract_ensembl_ids
from raremap.formats.genome import CONTIG_LENGTHS, Build, validate_interval_bounds
from raremap.formats.gtf import read_coding_genes
from raremap.formats.tables import Table
from raremap.prediction.reads import BamFile, compute_reads_per_million
from raremap.variant_sets.gene_sets import build_gene_labels
from raremap.variant_sets.intervals import find_interval_overlaps, merge_intervals

type Assay = Sequence[BamFile]

PROMOTER_HALF_WIDTH = 500
_ELEMENT_HALF_WIDTH = 250
_MIN_EXPRESSED_TPM = 1.0
_MIN_EXPRESSED_PROMOTER_QUANTILE = 0.3
_NARROW_PEAK_COLUMNS = ["name", "score", "strand", "signal", "p", "q", "summit"]
_NO_SUMMIT = -1
_ABC_GENE_COLUMNS = {"expression": "Expression", "promoter_quantile": "PromoterActivityQuantile"}


def read_genes(path: Path, build: Build) -> pd.DataFrame:
    """Return `chrom start end gene gene_id tss expression promoter_quantile`, sorted by chromosome and TSS.

    `expression` (TPM) and `promoter_quantile` are NaN unless the file has them.
    """
    genes = _read_gtf_genes(path, build) if ".gtf" in path.suffixes else _read_bed_genes(path)
    genes = _select_scored_chromosomes(path, genes, build)
    genes["tss"] = genes["start"].where(genes["strand"] == "+", genes["end"])
    key_columns = ["chrom", "tss", "gene"]
    return genes.drop_duplicates(key_columns).sort_values(key_columns, ignore_index=True)


def _read_gtf_genes(path: Path, build: Build) -> pd.DataFrame:
    genes = read_coding_genes(path, build)
    gene_ids = extract_ensembl_ids(genes["gene_id"])
    labels = build_gene_labels(gene_ids=gene_ids, symbols=genes["gene"])
    return genes.assign(gene=labels, gene_id=gene_ids, expression=np.nan, promoter_quantile=np.nan)


def _read_bed_genes(path: Path) -> pd.DataFrame:
    """Read six-column BED, or a table with a header such as ABC's `GeneList.txt`."""
    table = open_bed(path, "name", "score", "strand")
    rows = table.read_columns()
    strands = rows[table.require_column("strand")]
    is_invalid = ~strands.isin(["+", "-"]).to_numpy()
    if is_invalid.any():
        raise table.create_value_error(strands, is_invalid, "is not a strand. Use + or -.")
    gene_id_column = table.find_column("Ensembl_ID", "gene_id")
    genes = parse_interval_columns(table, rows)
    genes["gene"] = table.require_nonblank(rows[table.require_column("name", "symbol", "gene")])
    genes["gene_id"] = rows[gene_id_column] if gene_id_column else ""
    genes["strand"] = strands
    for name, abc_name in _ABC_GENE_COLUMNS.items():
        column = table.find_column(abc_name)
        genes[name] = table.parse_floats(rows[column]) if column else np.nan
    return genes


def _select_scored_chromosomes(path: Path, intervals: pd.DataFrame, build: Build) -> pd.DataFrame:
    """Return the rows on chromosomes 1 to 22 and X, after validating the intervals' bounds."""
    validate_interval_bounds(path, intervals, build)
    selected = intervals[intervals["chrom"].isin(CONTIG_LENGTHS[build])]
    if selected.empty:
        raise InputFileError(path, "no interval is on chromosomes 1 to 22 or X. Check the chromosome column.")
    return selected.copy()


def read_elements(path: Path, build: Build) -> pd.DataFrame:
    """Return `chrom start end activity` from ABC's `EnhancerList.txt`."""
    table = Table(path)
    rows = table.read_columns()
    raw_activities = rows[table.require_column("activity_base", "activity")]
    activities = table.parse_floats(raw_activities)
    is_valid = activities >= 0
    if not is_valid.all():
        raise table.create_value_error(raw_activities, ~is_valid, "is not an activity. Use a non-negative number.")
    elements = parse_interval_columns(table, rows).assign(activity=activities)
    return _select_scored_chromosomes(path, elements, build).drop_duplicates()


def read_peaks(path: Path, build: Build) -> pd.DataFrame:
    """Return `chrom start end summit` from a narrowPeak or BED file. A missing summit is the peak's midpoint."""
    table = open_bed(path, *_NARROW_PEAK_COLUMNS)
    rows = table.read_columns()
    peaks = parse_interval_columns(table, rows)
    lengths = (peaks["end"] - peaks["start"]).to_numpy()
    summit_column = table.find_column("summit", "peak")
    offsets = table.parse_floats(rows[summit_column]) if summit_column else np.full(len(peaks), _NO_SUMMIT)
    is_outside = offsets >= lengths
    if is_outside.any():
        problem = "is outside its peak. Use the summit's offset from the peak's start."
        raise table.create_value_error(rows[summit_column], is_outside, problem)
    peaks["summit"] = peaks["start"] + np.where(offsets >= 0, offsets, lengths // 2).astype(np.int64)
    return _select_scored_chromosomes(path, peaks, build)


def build_candidate_elements(
    *, peaks: pd.DataFrame, genes: pd.DataFrame, atac: Assay, max_peak_count: int, blocklist: Path | None, build: Build
) -> pd.DataFrame:
    """Return the union of the 500-base windows centred on each TSS and on each summit of the strongest peaks.

    The strongest peaks are the `max_peak_count` with the highest read counts. `blocklist` does not apply to a TSS.
    """
    # A peak has one row for each of its summits.
    distinct_peaks = peaks[INTERVAL_COLUMNS].drop_duplicates().sort_values(INTERVAL_COLUMNS)
    reads_per_million = compute_reads_per_million(atac, distinct_peaks, build)
    strongest_indices = np.argsort(-reads_per_million, kind="stable")[:max_peak_count]
    summits = peaks.merge(distinct_peaks.iloc[strongest_indices])
    elements = merge_intervals(_build_windows(summits["chrom"], summits["summit"], _ELEMENT_HALF_WIDTH, build))
    if blocklist:
        table = open_bed(blocklist)
        blocked_indices, _ = find_interval_overlaps(elements, parse_interval_columns(table, table.read_columns()))
        elements = elements.drop(index=blocked_indices)
    tss_elements = _build_windows(genes["chrom"], genes["tss"], _ELEMENT_HALF_WIDTH, build)
    return merge_intervals(pd.concat([elements, tss_elements]))


def _build_windows(chrom: pd.Series, centres: pd.Series, half_width: int, build: Build) -> pd.DataFrame:
    """Return the intervals `centres - half_width` to `centres + half_width`, clipped to their chromosomes."""
    starts = np.maximum(centres - half_width, 0)
    ends = np.minimum(centres + half_width, chrom.map(CONTIG_LENGTHS[build]))
    return pd.DataFrame({"chrom": chrom, "start": starts, "end": ends})


def _build_promoters(genes: pd.DataFrame, build: Build) -> pd.DataFrame:
    return _build_windows(genes["chrom"], genes["tss"], PROMOTER_HALF_WIDTH, build)


def compute_activities(elements: pd.DataFrame, assays: Sequence[Assay], build: Build) -> np.ndarray:
    """Return each element's geometric mean over `assays` of its reads per million."""
    reads_per_million = [compute_reads_per_million(assay, elements, build) for assay in assays]
    return np.prod(reads_per_million, axis=0) ** (1 / len(assays))


def compute_promoter_quantiles(genes: pd.DataFrame, assays: Sequence[Assay], build: Build) -> pd.Series:
    """Return each gene's quantile of the product over `assays` of its promoter's read count quantiles."""
    promoters = _build_promoters(genes, build)
    quantiles = [pd.Series(compute_reads_per_million(assay, promoters, build)).rank(pct=True) for assay in assays]
    return pd.concat(quantiles, axis=1).prod(axis=1).rank(pct=True)


def is_expressed(genes: pd.DataFrame) -> pd.Series:
    """Return whether each gene is expressed, by `expression` or else by `promoter_quantile`. With neither, it is."""
    has_low_expression = genes["expression"] < _MIN_EXPRESSED_TPM
    has_inactive_promoter = genes["promoter_quantile"] < _MIN_EXPRESSED_PROMOTER_QUANTILE
    return ~(has_low_expression | (genes["expression"].isna() & has_inactive_promoter))


def classify_elements(*, elements: pd.DataFrame, genes: pd.DataFrame, build: Build) -> np.ndarray:
    """Return each element's ABC class: `promoter` if it overlaps one, or else `genic` or `intergenic`."""
    genic_indices, _ = find_interval_overlaps(elements, genes)
    promoter_indices, _ = find_interval_overlaps(elements, _build_promoters(genes, build))
    classes = np.full(len(elements), "intergenic")
    classes[genic_indices] = "genic"
    classes[promoter_indices] = "promoter"
    return classes
