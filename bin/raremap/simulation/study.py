"""A complete simulated study: the input files of a run, and the true effects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import yaml

from raremap.annotations.spec import INTERCEPT
from raremap.association.weights import compute_maf_weights
from raremap.errors import InputError, suggest_name
from raremap.formats.results import write_table
from raremap.simulation.genotypes import GenotypeSimulator, SimulatedVariant
from raremap.simulation.layout import BUILD, draw_blocks, draw_links
from raremap.simulation.params import SimulationParams
from raremap.simulation.phenotypes import build_label_table, draw_trait_replicates
from raremap.simulation.traits import (
    ANNOTATION_BETA_SHAPES,
    draw_annotations,
    draw_covariates,
    draw_gene_effects,
)
from raremap.simulation.writers import write_genotypes

_MAX_CAUSAL_MAF = 0.05
_BASES = np.array(list("ACGT"))
# This line width prevents YAML from wrapping a long path.
_YAML_LINE_WIDTH = 10_000


def write_study(params: SimulationParams, staging_directory: Path | None = None) -> Path:
    """Simulate a study from gruyere's model, and return the final path of its parameter file.

    The files are written to `staging_directory`, or else to `params.outdir`. The paths in the parameter file always
    refer to `params.outdir`.
    """
    params.validate_combination()
    output_directory = params.outdir.absolute()
    directory = staging_directory or output_directory
    directory.mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(params.seed)
    blocks = draw_blocks(params, rng)
    links_by_group = draw_links(blocks, rng)
    sites = _draw_sites(blocks, rng)
    annotations = draw_annotations(len(sites), rng)
    tau = rng.dirichlet(np.ones(1 + annotations.shape[1]))
    causal_links = _draw_causal_links(links_by_group, params, rng)
    causal_genes, burden_rows = np.unique(causal_links["gene"], return_inverse=True)

    simulator = GenotypeSimulator(params, rng)
    signals = _draw_common_signals(blocks, params, rng.spawn(1)[0])
    sample_ids = [f"S{sample_index:07}" for sample_index in range(params.samples)]
    recorder = _VariantRecorder(
        functional_weights=tau[0] + annotations @ tau[1:],
        burden_rows_by_block=pd.Series(burden_rows).groupby(causal_links["block"].to_numpy()).agg(list).to_dict(),
        signal_variant_indices=set(signals.index),
        burdens=np.zeros((len(causal_genes), params.samples)),
        signal_allele_counts=np.zeros(params.samples),
        is_novel=np.zeros(len(sites), bool),
    )
    calls = recorder.generate_calls(simulator.generate_variants(blocks, set(signals)))
    genotype_path = write_genotypes(directory / "genotypes", params.format, sample_ids, sites, calls)

    effects = draw_gene_effects(recorder.burdens, params.heritability, rng)
    genetic_values = effects @ recorder.burdens + np.log(params.common_odds_ratio) * recorder.signal_allele_counts
    # Requested ancestries are left for the analysis to estimate, so no covariate describes them.
    pc_columns = slice(1, None) if params.ancestries is None else slice(0)
    covariates = draw_covariates(simulator.populations.proportions[:, pc_columns], params.covariates, rng)
    traits = draw_trait_replicates(params, simulator, genetic_values, covariates, rng)
    phenotypes = pd.DataFrame({"IID": sample_ids}).join([traits, covariates, build_label_table(simulator)])

    write_table(phenotypes, directory / "phenotypes.tsv")
    annotation_table = sites.assign(**dict(zip(ANNOTATION_BETA_SHAPES, annotations.T, strict=True)))
    if params.has_batches:
        annotation_table["novel"] = recorder.is_novel.astype(int)
    _write_annotations(annotation_table, directory / "annotations.tsv")
    _write_groups(links_by_group, blocks, directory)
    true_genes = pd.DataFrame(
        {"group": params.causal_group, "gene": _format_gene_names(causal_genes), "effect": effects}
    )
    write_table(true_genes, directory / "truth" / "genes.tsv")
    true_weights = pd.DataFrame({"annotation": [INTERCEPT, *ANNOTATION_BETA_SHAPES], "weight": tau})
    write_table(true_weights, directory / "truth" / "annotation_weights.tsv")
    true_signals = sites.loc[signals.index].assign(
        gene=_format_gene_names(signals.to_numpy()), odds_ratio=params.common_odds_ratio
    )
    write_table(true_signals, directory / "truth" / "common_variants.tsv")
    write_table(simulator.pedigree.build_kinship_table(np.array(sample_ids)), directory / "truth" / "kinship.kin0")
    params_text = _format_params(params, genotype_path.name, list(covariates.columns))
    (directory / "params.yaml").write_text(params_text)
    return output_directory / "params.yaml"


def _draw_sites(blocks: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return `chrom pos ref alt` of SNVs with random alleles, evenly spaced in each block. `pos` is 1-based."""
    variant_blocks = blocks.loc[blocks.index.repeat(blocks["variant_count"])]
    variant_count = len(variant_blocks)
    spacing = (variant_blocks["end"] - variant_blocks["start"]) // variant_blocks["variant_count"]
    offsets = variant_blocks.groupby(level=0).cumcount() * spacing
    ref_indices = rng.integers(0, len(_BASES), variant_count)
    alt_indices = (ref_indices + rng.integers(1, len(_BASES), variant_count)) % len(_BASES)
    sites = pd.DataFrame(
        {
            "chrom": variant_blocks["chrom"],
            "pos": variant_blocks["start"] + offsets + 1,
            "ref": _BASES[ref_indices],
            "alt": _BASES[alt_indices],
        }
    )
    return sites.reset_index(drop=True)


def sample_spaced_genes(genes: np.ndarray, causal_gene_count: int, rng: np.random.Generator) -> list:
    """Draw one gene from each of `causal_gene_count` equal runs of `genes`, so that two rarely share an element.

    `genes` is in genome order.
    """
    if causal_gene_count > len(genes):
        raise InputError(
            f"parameter 'causal_genes' is {causal_gene_count}, but the causal group has {len(genes)} genes. Lower it."
        )
    if not causal_gene_count:
        return []
    return [rng.choice(adjacent_genes) for adjacent_genes in np.array_split(genes, causal_gene_count)]


def _draw_causal_links(
    links_by_group: dict[str, pd.DataFrame], params: SimulationParams, rng: np.random.Generator
) -> pd.DataFrame:
    """Draw the causal genes, and return their links in the causal group."""
    if params.causal_group not in links_by_group:
        suggestion = suggest_name(params.causal_group, links_by_group)
        raise InputError(f"parameter 'causal_group': there is no group '{params.causal_group}'. {suggestion}")
    links = links_by_group[params.causal_group]
    causal_genes = sample_spaced_genes(np.unique(links["gene"]), params.causal_genes, rng)
    return links[links["gene"].isin(causal_genes)]


def _draw_common_signals(blocks: pd.DataFrame, params: SimulationParams, rng: np.random.Generator) -> pd.Series:
    """Draw the genes with a common signal, and return them indexed by the index of their first variant."""
    genes = sample_spaced_genes(np.arange(params.genes), params.common_variants, rng)
    first_variant_indices = blocks["variant_count"].cumsum() - blocks["variant_count"]
    signal_genes = blocks["gene"].set_axis(first_variant_indices).drop_duplicates()
    return signal_genes[signal_genes.isin(genes)]


@dataclass
class _VariantRecorder:
    """The sums over variants that the traits need, accumulated so that no genotype stays in memory."""

    functional_weights: np.ndarray
    """One value for each variant."""
    burden_rows_by_block: dict[int, list[int]]
    """The rows of `burdens` to which each causal block contributes."""
    signal_variant_indices: set[int]
    burdens: np.ndarray
    """The weighted genotypes, of shape (causal_gene_count, sample_count)."""
    signal_allele_counts: np.ndarray
    """Each sample's count of ALT alleles at all common signals."""
    is_novel: np.ndarray
    """One value for each variant."""

    def generate_calls(self, variants: Iterable[SimulatedVariant]) -> Iterator[np.ndarray]:
        """Record each variant, and yield its calls."""
        haplotype_count = 2 * self.burdens.shape[1]
        for variant_index, variant in enumerate(variants):
            burden_rows = self.burden_rows_by_block.get(variant.block_index, [])
            maf = len(variant.carriers) / haplotype_count
            if burden_rows and 0 < maf <= _MAX_CAUSAL_MAF:
                weight = self.functional_weights[variant_index] * compute_maf_weights(np.array(maf))
                for burden_row in burden_rows:
                    np.add.at(self.burdens[burden_row], variant.carriers, weight)
            if variant_index in self.signal_variant_indices:
                np.add.at(self.signal_allele_counts, variant.carriers, 1)
            self.is_novel[variant_index] = variant.is_novel
            yield variant.calls


def _format_gene_names(gene_indices: np.ndarray) -> list[str]:
    return [f"GENE{gene_index + 1:05}" for gene_index in gene_indices]


def _write_annotations(table: pd.DataFrame, path: Path) -> None:
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), path, options)


def _write_groups(links_by_group: dict[str, pd.DataFrame], blocks: pd.DataFrame, directory: Path) -> None:
    """Write each group's links in the format of ABC predictions, and the samplesheet that lists those files."""
    samplesheet_lines = ["group,file,genome\n"]
    for group, links in links_by_group.items():
        intervals = blocks.loc[links["block"]]
        table = pd.DataFrame({"chr": "chr" + intervals["chrom"], "start": intervals["start"], "end": intervals["end"]})
        table["TargetGene"] = _format_gene_names(links["gene"].to_numpy())
        if "score" in links:
            table["ABC.Score"] = links["score"].to_numpy()
            table["CellType"] = group
        write_table(table, directory / "groups" / f"{group}.tsv")
        samplesheet_lines.append(f"{group},groups/{group}.tsv,{BUILD}\n")
    (directory / "groups.csv").write_text("".join(samplesheet_lines))


def _format_params(params: SimulationParams, genotype_file_name: str, covariate_names: list[str]) -> str:
    """Return the YAML parameter file that runs raremap on the study."""
    output_directory = params.outdir.absolute()
    run_params = {
        "genotypes": str(output_directory / genotype_file_name),
        "genome": BUILD,
        "phenotypes": str(output_directory / "phenotypes.tsv"),
        "trait": "status",
        "covariates": ",".join(covariate_names),
        "ancestry_column": "ancestry",
        "input": str(output_directory / "groups.csv"),
        "annotations": str(output_directory / "annotations.tsv"),
        "outdir": str(output_directory / "results"),
    }
    if params.ancestries is not None:
        del run_params["ancestry_column"]
    return yaml.safe_dump(run_params, sort_keys=False, width=_YAML_LINE_WIDTH)
