"""Simulated genotypes with the site frequency spectrum, LD and population structure of a sequenced cohort.

Within an LD block, the founders' haplotypes are ordered like the leaves of a genealogy, and each mutation is carried by
a run of adjacent haplotypes. Nested and overlapping runs create LD. The samples inherit these haplotypes through the
pedigree.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from raremap.progress import log_progress
from raremap.simulation.batches import Batches
from raremap.simulation.layout import BlockType
from raremap.simulation.params import SimulationParams
from raremap.simulation.pedigree import Pedigree
from raremap.simulation.populations import Ancestries, ClosePopulations, Populations

# This fraction of the variants follows the neutral 1/k spectrum of allele counts k. The others follow the 1/k^2
# spectrum of a rapidly growing population. Half of all variants are then singletons.
_NEUTRAL_FRACTION = 0.18
_SHARED_BRANCH_PROBABILITY = 0.2
_MARKER_FREQUENCY_RANGE = (0.1, 0.5)
_COMMON_SIGNAL_FREQUENCY = 0.15
# The probability that a rarer variant of the same gene arose on a haplotype with the common signal's allele.
_LINKED_VARIANT_PROBABILITY = 0.8
_MORGANS_PER_BASE = 1e-8
# This is pgenlib's code for a missing call.
_MISSING_CALL = -9


class SimulatedVariant(NamedTuple):
    """One variant's true and observed genotypes."""

    block_index: int
    carriers: np.ndarray
    """The sample index of each true ALT allele."""
    calls: np.ndarray
    """Each sample's observed ALT count as int8, or -9 if missing."""
    is_novel: bool
    """Whether a variant database would lack it. It is false without batches."""


class GenotypeSimulator:
    """A generator of one cohort's variants."""

    def __init__(self, params: SimulationParams, rng: np.random.Generator) -> None:
        # Spawning does not advance `rng`, so a confounder that is not requested changes no other draw.
        pedigree_rng, ancestry_rng, batch_rng, self._linkage_rng = rng.spawn(4)
        self._rng = rng
        self._missing_rate = params.missing_rate
        self.pedigree = Pedigree(
            params.samples, params.family_fraction, params.family_type, pedigree_rng, params.family_size
        )
        self.populations: Populations
        if params.ancestries is None:
            self.populations = ClosePopulations(self.pedigree, rng)
        else:
            self.populations = Ancestries(
                self.pedigree,
                params.ancestries,
                ancestry_rng,
                admixed_fraction=params.admixed_fraction,
                load_ratio=params.ancestry_load_ratio,
            )
        self.batches = Batches(params.samples, params, batch_rng) if params.has_batches else None
        allele_counts = np.arange(1, self.pedigree.founder_count + 1, dtype=float)
        neutral_spectrum = _NEUTRAL_FRACTION / allele_counts / (1 / allele_counts).sum()
        growth_spectrum = (1 - _NEUTRAL_FRACTION) / allele_counts**2 / (allele_counts**-2).sum()
        self._allele_count_cdf = np.cumsum(neutral_spectrum + growth_spectrum)[:-1]

    def generate_variants(self, blocks: pd.DataFrame, signal_genes: Collection[int]) -> Iterator[SimulatedVariant]:
        """Yield the variants of `blocks`, which are in genome order.

        The blocks of each of `signal_genes` share one genealogy, and the gene's first variant is its common signal.
        """
        distances = (blocks.groupby("chrom")["start"].diff() * _MORGANS_PER_BASE).fillna(np.inf)
        signal_leaves: dict[int, np.ndarray] = {}
        for block in log_progress(
            blocks.assign(morgans=distances).itertuples(), "Simulated LD blocks", total=len(blocks)
        ):
            self.pedigree.recombine_haplotypes(block.morgans)
            leaves = self.populations.draw_leaves(block.morgans)
            is_marker = block.block_type == BlockType.MARKER
            if is_marker:
                starts = np.zeros(1, int)
                allele_counts = np.array([int(self._rng.uniform(*_MARKER_FREQUENCY_RANGE) * len(leaves))])
            elif block.gene in signal_genes:
                has_signal = block.gene not in signal_leaves
                leaves = signal_leaves.setdefault(block.gene, leaves)
                starts, allele_counts = self._draw_linked_runs(leaves, block.variant_count, has_signal=has_signal)
            else:
                starts, allele_counts = self._draw_runs(leaves, block.variant_count)
            is_poorly_covered = not is_marker and self.batches is not None and self.batches.draw_poor_coverage()
            for carriers in self.pedigree.find_carriers(leaves, starts, starts + allele_counts):
                calls, is_novel = self._draw_calls(carriers, is_poorly_covered=is_poorly_covered)
                yield SimulatedVariant(block.Index, carriers, calls, is_novel)

    def _draw_runs(self, leaves: np.ndarray, variant_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and the length of each variant's run in `leaves`."""
        rng = self._rng
        allele_counts = np.searchsorted(self._allele_count_cdf, rng.random(variant_count)) + 1
        starts = self.populations.draw_run_starts(leaves, allele_counts)
        is_on_shared_branch = rng.random(variant_count) < _SHARED_BRANCH_PROBABILITY
        for variant_index in np.flatnonzero(is_on_shared_branch):
            shared_start = starts[rng.integers(variant_count)]
            starts[variant_index] = min(shared_start, len(leaves) - allele_counts[variant_index])
        return starts, allele_counts

    def _draw_linked_runs(
        self, leaves: np.ndarray, variant_count: int, *, has_signal: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return runs of which most are nested in the common signal's. If `has_signal`, that run is the first."""
        starts, allele_counts = self._draw_runs(leaves, variant_count)
        signal_allele_count = int(_COMMON_SIGNAL_FREQUENCY * len(leaves))
        is_linked = self._linkage_rng.random(variant_count) < _LINKED_VARIANT_PROBABILITY
        is_linked &= allele_counts < signal_allele_count
        starts[is_linked] = self._linkage_rng.integers(0, signal_allele_count - allele_counts[is_linked] + 1)
        if has_signal:
            starts[0], allele_counts[0] = 0, signal_allele_count
        return starts, allele_counts

    def _draw_calls(self, carriers: np.ndarray, *, is_poorly_covered: bool) -> tuple[np.ndarray, bool]:
        """Return `SimulatedVariant.calls` and `is_novel`. The missing rate varies between variants."""
        sample_count = self.pedigree.sample_count
        carriers, is_novel = self.batches.draw_observed_carriers(carriers) if self.batches else (carriers, False)
        alt_counts = np.zeros(sample_count, np.int8)
        np.add.at(alt_counts, carriers, np.int8(1))
        if self.batches and is_poorly_covered:
            alt_counts[self.batches.draw_missing_samples(alt_counts)] = _MISSING_CALL
        expected_missing_count = self._rng.exponential(self._missing_rate * sample_count)
        missing_count = self._rng.poisson(expected_missing_count)
        alt_counts[self._rng.integers(0, sample_count, missing_count)] = _MISSING_CALL
        return alt_counts, is_novel
