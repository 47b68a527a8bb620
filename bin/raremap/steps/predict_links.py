"""Scores enhancer-gene links by the ABC model."""

from pathlib import Path

from raremap.errors import InputError
from raremap.formats.bed import INTERVAL_COLUMNS
from raremap.formats.results import write_table
from raremap.prediction.elements import (
    build_candidate_elements,
    classify_elements,
    compute_activities,
    compute_promoter_quantiles,
    read_elements,
    read_genes,
    read_peaks,
)
from raremap.prediction.hic import read_contacts
from raremap.prediction.links import build_abc_table, score_links
from raremap.prediction.options import AbcParams
from raremap.prediction.reads import pair_bam_indexes
from raremap.steps.outputs import Output


def predict_links(
    options: AbcParams,
    *,
    genes: Path,
    atac: list[Path],
    h3k27ac: list[Path],
    peaks: Path | None,
    elements: Path | None,
    blocklist: Path | None,
    hic: Path | None,
    output_directory: Path,
) -> list[Output]:
    """Write the `links`, with the columns of ABC's predictions, and a `summary` line that counts them.

    In `atac` and `h3k27ac`, an index follows its BAM file.
    """
    build = options.genome
    assays = [pair_bam_indexes(paths) for paths in (atac, h3k27ac) if paths]
    if elements and not (assays or peaks or blocklist):
        gene_table = read_genes(genes, build)
        element_table = read_elements(elements, build)
    elif atac and peaks and not elements:
        gene_table = read_genes(genes, build)
        element_table = build_candidate_elements(
            peaks=read_peaks(peaks, build),
            genes=gene_table,
            atac=pair_bam_indexes(atac),
            max_peak_count=options.strongest_peaks,
            blocklist=blocklist,
            build=build,
        )
        element_table["activity"] = compute_activities(element_table, assays, build)
        gene_table["promoter_quantile"] = compute_promoter_quantiles(gene_table, assays, build)
    else:
        raise InputError("set either 'atac', optionally with 'h3k27ac', 'peaks' and 'blocklist', or else 'elements'.")
    element_table = element_table.sort_values(INTERVAL_COLUMNS, ignore_index=True)
    element_table["class"] = classify_elements(elements=element_table, genes=gene_table, build=build)

    hic_contacts = read_contacts(hic, gene_table) if hic else None
    links = score_links(
        elements=element_table, genes=gene_table, hic_contacts=hic_contacts, threshold=options.threshold
    )
    if links.empty:
        raise InputError("no element is linked to a gene. Check that both are on the same chromosomes.")

    links_path = output_directory / "abc_links.tsv"
    write_table(build_abc_table(links, elements=element_table, genes=gene_table), links_path)
    element_count = links["element_index"].nunique()
    gene_count = links["gene_index"].nunique()
    summary_path = output_directory / "summary.txt"
    summary_path.write_text(f"{len(links):,} links join {element_count:,} elements to {gene_count:,} genes.\n")
    return [Output("links", links_path), Output("summary", summary_path)]
