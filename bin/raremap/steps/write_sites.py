"""Writes the variants that would be tested as a sites-only VCF, for the user to annotate."""

from pathlib import Path

import pandas as pd
import pysam

from raremap.analysis import AnalysisKey
from raremap.cohort.cohort import RareVariants
from raremap.diagnostics import Code, Diagnostics
from raremap.formats.archive import load_record
from raremap.formats.genome import CONTIG_LENGTHS, VARIANT_KEY, Build, format_variant_names, sort_by_contig
from raremap.params import GenomeOptions
from raremap.steps.outputs import Output, load_diagnostics


def write_sites(
    options: GenomeOptions,
    *,
    variants: list[Path],
    diagnostics: list[Path],
    input_diagnostics: Diagnostics,
    output_directory: Path,
) -> list[Output]:
    """Write `results`: `sites.vcf.gz` with every trait's rare variants, its index, and `summary.txt`."""
    tables = [load_record(RareVariants, path).table[VARIANT_KEY] for path in variants]
    sites = sort_by_contig(pd.concat(tables).drop_duplicates(), VARIANT_KEY)
    results_directory = output_directory / "results"
    results_directory.mkdir()
    _write_vcf(sites, options.genome, results_directory / "sites.vcf")
    pysam.tabix_index(str(results_directory / "sites.vcf"), preset="vcf", force=True)
    run_diagnostics = Diagnostics.merge([input_diagnostics, load_diagnostics(diagnostics)])
    run_diagnostics.add_note(Code.SITES_WRITTEN, AnalysisKey(), variant_count=len(sites))
    (results_directory / "summary.txt").write_text(run_diagnostics.format_summary(), encoding="utf-8")
    return [Output("results", results_directory)]


def _write_vcf(sites: pd.DataFrame, build: Build, path: Path) -> None:
    lengths = CONTIG_LENGTHS[build]
    header = ["##fileformat=VCFv4.2"]
    header += [f"##contig=<ID={name},length={lengths[name]}>" for name in sites["chrom"].unique() if name in lengths]
    records = pd.DataFrame(
        {
            "#CHROM": sites["chrom"],
            "POS": sites["pos"],
            "ID": format_variant_names(sites),
            "REF": sites["ref"],
            "ALT": sites["alt"],
            "QUAL": ".",
            "FILTER": ".",
            "INFO": ".",
        }
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in header)
        records.to_csv(file, sep="\t", index=False, lineterminator="\n")
