"""The populations of a pedigree's founders, which determine the genealogy of their haplotypes in each LD block."""

from typing import Protocol

import numpy as np

from raremap.simulation.pedigree import Pedigree

CLOSE_POPULATION_NAMES = ("north", "south", "west")
_CLOSE_POPULATION_FRACTIONS = (0.5, 0.3, 0.2)
_DRIFT_SD = 0.06
# Fst between two ancestries is about the reciprocal of this count.
_CLADES_PER_ANCESTRY = 10
# The relative mutation rates of the ancestries before the last are evenly spaced from 1 towards this value.
_MAX_RELATIVE_LOAD = 2
_GENERATIONS_SINCE_ADMIXTURE = 8
# The sum of the Dirichlet parameters of an admixed founder's proportions, which are uniform for two ancestries.
_ADMIXTURE_CONCENTRATION = 2


class Populations(Protocol):
    """A model of population structure."""

    labels: np.ndarray
    """Each sample's population name."""
    proportions: np.ndarray
    """The expected fraction of each sample's genome from each population, in shape (sample_count, population_count)."""

    def draw_leaves(self, morgans: float) -> np.ndarray:
        """Advance by a map distance, and return the founders' haplotypes in the order of a genealogy's leaves."""

    def draw_run_starts(self, leaves: np.ndarray, allele_counts: np.ndarray) -> np.ndarray:
        """Return the index in `leaves` of each mutation's first carrier, so that its run ends within `leaves`."""


class ClosePopulations:
    """Three populations without admixture. Each one's leaves are shifted by a small random offset in each block."""

    def __init__(self, pedigree: Pedigree, rng: np.random.Generator) -> None:
        self._rng = rng
        population_count = len(CLOSE_POPULATION_NAMES)
        lineage_populations = rng.choice(population_count, pedigree.lineage_count, p=_CLOSE_POPULATION_FRACTIONS)
        self._haplotype_populations = np.repeat(lineage_populations[pedigree.founder_lineages], 2)
        sample_populations = lineage_populations[pedigree.get_sample_lineages()]
        self.labels = np.array(CLOSE_POPULATION_NAMES)[sample_populations]
        self.proportions = np.eye(population_count)[sample_populations]

    def draw_leaves(self, morgans: float) -> np.ndarray:
        """Return the founders' haplotypes in the order of a genealogy's leaves, independently of `morgans`."""
        drift = self._rng.normal(0, _DRIFT_SD, len(CLOSE_POPULATION_NAMES))[self._haplotype_populations]
        return np.argsort(self._rng.random(len(drift)) + drift)

    def draw_run_starts(self, leaves: np.ndarray, allele_counts: np.ndarray) -> np.ndarray:
        """Return uniformly distributed starts."""
        return self._rng.integers(0, len(leaves) - allele_counts + 1)


class Ancestries:
    """Continental ancestries of equal expected size, and admixed founders whose haplotypes are mosaics of them.

    In each block, every ancestry's haplotypes form equal clades, and all clades are in a random order. A rare variant
    therefore tends to be private to one ancestry.
    """

    def __init__(
        self,
        pedigree: Pedigree,
        ancestry_count: int,
        rng: np.random.Generator,
        *,
        admixed_fraction: float,
        load_ratio: float,
    ) -> None:
        self._rng = rng
        self._loads = np.r_[np.linspace(1, _MAX_RELATIVE_LOAD, ancestry_count)[:-1], load_ratio]
        lineage_ancestries = rng.integers(ancestry_count, size=pedigree.lineage_count)
        is_admixed_lineage = rng.random(pedigree.lineage_count) < admixed_fraction
        founder_ancestries = lineage_ancestries[pedigree.founder_lineages]
        is_admixed_founder = is_admixed_lineage[pedigree.founder_lineages]
        founder_proportions = np.eye(ancestry_count)[founder_ancestries]
        concentrations = np.full(ancestry_count, _ADMIXTURE_CONCENTRATION / ancestry_count)
        founder_proportions[is_admixed_founder] = rng.dirichlet(concentrations, is_admixed_founder.sum())

        self._local_ancestries = np.repeat(founder_ancestries, 2)
        self._admixed_haplotypes = np.flatnonzero(np.repeat(is_admixed_founder, 2))
        self._cumulative_proportions = founder_proportions.cumsum(axis=1)[:, :-1]
        self._clade_offsets = np.arange(len(self._local_ancestries)) % _CLADES_PER_ANCESTRY
        names = np.array([f"ancestry{ancestry_index + 1}" for ancestry_index in range(ancestry_count)])
        self.labels = np.where(is_admixed_lineage, "admixed", names[lineage_ancestries])[pedigree.get_sample_lineages()]
        self.proportions = pedigree.compute_sample_means(founder_proportions)

    def draw_leaves(self, morgans: float) -> np.ndarray:
        """Advance the local ancestries by `morgans`, and return the founders' haplotypes, ordered by clade."""
        rng = self._rng
        switch_probability = -np.expm1(-_GENERATIONS_SINCE_ADMIXTURE * morgans)
        switched = self._admixed_haplotypes[rng.random(len(self._admixed_haplotypes)) < switch_probability]
        is_past_ancestry = rng.random((len(switched), 1)) > self._cumulative_proportions[switched // 2]
        self._local_ancestries[switched] = is_past_ancestry.sum(axis=1)

        haplotypes = rng.permutation(len(self._local_ancestries))
        clades = self._local_ancestries[haplotypes] * _CLADES_PER_ANCESTRY + self._clade_offsets
        # A stable sort of 16-bit keys is a radix sort.
        clade_ranks = rng.permutation(len(self._loads) * _CLADES_PER_ANCESTRY).astype(np.int16)
        return haplotypes[np.argsort(clade_ranks[clades], kind="stable")]

    def draw_run_starts(self, leaves: np.ndarray, allele_counts: np.ndarray) -> np.ndarray:
        """Return starts whose probabilities are proportional to the load of the leaf's local ancestry."""
        cumulative_loads = np.cumsum(self._loads[self._local_ancestries[leaves]])
        max_loads = cumulative_loads[len(leaves) - allele_counts]
        return np.searchsorted(cumulative_loads, self._rng.random(len(allele_counts)) * max_loads)
