"""The positions of simulated genes, regulatory elements and markers, and the element-gene links of each cell type."""

import math
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from raremap.formats.genome import CONTIG_LENGTHS, Build
from raremap.simulation.params import SimulationParams

BUILD: Build = "GRCh38"
CELL_TYPES = ("astrocytes", "microglia", "neurons", "oligodendrocytes")

_ELEMENTS_PER_GENE = 2
_BLOCKS_PER_GENE = _ELEMENTS_PER_GENE + 1
_GENES_PER_CLUSTER = 6
_HOST_LINK_PROBABILITY = 0.9
_NEIGHBOUR_LINK_PROBABILITY = 0.25
_LINKS_PER_GENE = _ELEMENTS_PER_GENE * (_HOST_LINK_PROBABILITY + (_GENES_PER_CLUSTER - 1) * _NEIGHBOUR_LINK_PROBABILITY)
_MIN_LINK_SCORE = 0.02
_MEAN_LINK_SCORE_EXCESS = 0.03
# The mean variant count of a coding block, as a fraction of `variants_per_gene`.
_CODING_VARIANT_FRACTION = 0.2
# A block has 1 variant plus a negative binomial count, with this shape and at least this mean.
_VARIANT_COUNT_SHAPE = 4
_MIN_MEAN_EXTRA_VARIANTS = 0.1
# These lengths are in base pairs.
_BLOCK_SPACING = 20_000
_MIN_BLOCK_LENGTH = 500
_MIN_VARIANT_SPACING = 4


class BlockType(StrEnum):
    """The function of an LD block."""

    CODING = auto()
    ELEMENT = auto()
    MARKER = auto()


def draw_blocks(params: SimulationParams, rng: np.random.Generator) -> pd.DataFrame:
    """Return `chrom block_type gene variant_count start end` for each LD block, in genome order.

    `gene` is the index of the block's host gene, or -1 for a marker. Intervals are 0-based and half-open.
    """
    gene_indices = np.repeat(np.arange(params.genes), _BLOCKS_PER_GENE)
    is_coding = np.arange(len(gene_indices)) % _BLOCKS_PER_GENE == _ELEMENTS_PER_GENE
    mean_variant_counts = params.variants_per_gene * np.where(is_coding, _CODING_VARIANT_FRACTION, 1 / _LINKS_PER_GENE)
    mean_extra_counts = np.maximum(mean_variant_counts - 1, _MIN_MEAN_EXTRA_VARIANTS)
    poisson_rates = rng.gamma(_VARIANT_COUNT_SHAPE, mean_extra_counts / _VARIANT_COUNT_SHAPE)
    cluster_indices = gene_indices // _GENES_PER_CLUSTER
    cluster_count = math.ceil(params.genes / _GENES_PER_CLUSTER)
    gene_blocks = pd.DataFrame(
        {
            "chrom": cluster_indices * min(params.chromosomes, cluster_count) // cluster_count + 1,
            "block_type": np.where(is_coding, BlockType.CODING.value, BlockType.ELEMENT.value),
            "gene": gene_indices,
            "variant_count": 1 + rng.poisson(poisson_rates),
        }
    )
    marker_blocks = pd.DataFrame(
        {
            "chrom": np.arange(params.markers) % params.chromosomes + 1,
            "block_type": BlockType.MARKER.value,
            "gene": -1,
            "variant_count": 1,
        }
    )
    blocks_by_chrom = pd.concat([gene_blocks, marker_blocks]).groupby("chrom")
    positioned_blocks = [_assign_intervals(blocks, str(chrom)) for chrom, blocks in blocks_by_chrom]
    return pd.concat(positioned_blocks, ignore_index=True)


def _assign_intervals(blocks: pd.DataFrame, chrom: str) -> pd.DataFrame:
    """Space one chromosome's markers, and its gene clusters, evenly. Overlapping blocks are shifted to the right."""
    is_marker = (blocks["block_type"] == BlockType.MARKER).to_numpy()
    by_marker_status = blocks.groupby(is_marker)
    ranks = by_marker_status.cumcount().to_numpy()
    even_spacing = CONTIG_LENGTHS[BUILD][chrom] / by_marker_status["gene"].transform("size").to_numpy()
    even_starts = (ranks + 0.5) * even_spacing

    # Contract each cluster about its centre, until its blocks are at most `_BLOCK_SPACING` apart.
    by_cluster = blocks.groupby(blocks["gene"].to_numpy() // _GENES_PER_CLUSTER)
    centre_ranks = (by_cluster["gene"].transform("size") - 1) / 2
    ranks_from_centre = np.where(is_marker, 0, by_cluster.cumcount() - centre_ranks)
    target_starts = (even_starts - ranks_from_centre * np.maximum(even_spacing - _BLOCK_SPACING, 0)).astype(int)
    lengths = np.where(is_marker, 1, np.maximum(_MIN_BLOCK_LENGTH, _MIN_VARIANT_SPACING * blocks["variant_count"]))

    order = np.argsort(target_starts, kind="stable")
    sorted_lengths = lengths[order]
    preceding_lengths = np.cumsum(sorted_lengths) - sorted_lengths
    starts = np.maximum.accumulate(target_starts[order] - preceding_lengths) + preceding_lengths
    return blocks.iloc[order].assign(chrom=chrom, start=starts, end=starts + sorted_lengths)


def draw_links(blocks: pd.DataFrame, rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Return the links `block gene score` of each cell type, and the links `block gene` of the group `coding`.

    An element links to its host gene with a high probability, and to the other genes of its cluster with a lower one.
    """
    elements = blocks[blocks["block_type"] == BlockType.ELEMENT]
    host_genes = np.repeat(elements["gene"].to_numpy(), _GENES_PER_CLUSTER)
    first_cluster_genes = host_genes // _GENES_PER_CLUSTER * _GENES_PER_CLUSTER
    target_genes = first_cluster_genes + np.tile(np.arange(_GENES_PER_CLUSTER), len(elements))
    candidates = pd.DataFrame({"block": np.repeat(elements.index, _GENES_PER_CLUSTER), "gene": target_genes})
    probabilities = np.where(target_genes == host_genes, _HOST_LINK_PROBABILITY, _NEIGHBOUR_LINK_PROBABILITY)
    # The last cluster may be incomplete.
    probabilities[target_genes > blocks["gene"].max()] = 0

    links_by_group = {}
    for cell_type in CELL_TYPES:
        links = candidates[rng.random(len(candidates)) < probabilities]
        scores = _MIN_LINK_SCORE + rng.exponential(_MEAN_LINK_SCORE_EXCESS, len(links))
        links_by_group[cell_type] = links.assign(score=scores)
    coding_blocks = blocks[blocks["block_type"] == BlockType.CODING]
    links_by_group["coding"] = pd.DataFrame({"block": coding_blocks.index, "gene": coding_blocks["gene"].to_numpy()})
    return links_by_group
