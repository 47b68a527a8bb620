"""Simulated families, their kinship, and the transmission of the founders' haplotypes to the samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class _FamilyDesign:
    """One family's members: the founders, and then the offspring. The last members are the samples."""

    founder_count: int
    parents: tuple[tuple[int, int], ...]
    """The member indices of each offspring's parents. A pedigree has at most three generations, and no inbreeding."""


def _build_family_design(family_type: str, family_size: int) -> _FamilyDesign:
    if family_type != "cousins":
        return _FamilyDesign(2, ((0, 1),) * (family_size - 2 if family_type == "nuclear" else family_size))
    # Two grandparents and their children's spouses are the founders. Each couple has one child.
    couples = tuple((spouse, spouse + family_size) for spouse in range(2, 2 + family_size))
    return _FamilyDesign(2 + family_size, ((0, 1),) * family_size + couples)


class Pedigree:
    """A cohort of unrelated samples, and of families of one design at random sample indices.

    Individual `i` has the haplotypes `2 * i` and `2 * i + 1`. The founders come first, starting with the unrelated
    samples. Without families, the founders are the samples.
    """

    def __init__(
        self,
        sample_count: int,
        family_fraction: float,
        family_type: str,
        rng: np.random.Generator,
        family_size: int = 4,
    ) -> None:
        design = _build_family_design(family_type, family_size)
        member_count = design.founder_count + len(design.parents)
        self._rng = rng
        self.sample_count = sample_count
        self.family_count = int(family_fraction * sample_count / family_size)
        self.family_samples = rng.permutation(sample_count)[: self.family_count * family_size].reshape(-1, family_size)
        self._unrelated_samples = np.setdiff1d(np.arange(sample_count), self.family_samples)
        unrelated_count = len(self._unrelated_samples)

        # `members[m, f]` is the individual who is member `m` of family `f`.
        members = unrelated_count + np.add.outer(
            np.arange(member_count) * self.family_count, np.arange(self.family_count)
        )
        self._family_founders = members[: design.founder_count]
        self.founder_count = unrelated_count + self._family_founders.size
        self.lineage_count = unrelated_count + self.family_count
        # A lineage is a family or an unrelated sample.
        self.founder_lineages = np.r_[
            np.arange(unrelated_count), np.tile(np.arange(unrelated_count, self.lineage_count), design.founder_count)
        ]
        sample_individuals = np.empty(sample_count, int)
        sample_individuals[self._unrelated_samples] = np.arange(unrelated_count)
        sample_individuals[self.family_samples] = members[-family_size:].T
        self._sample_haplotypes = (2 * sample_individuals[:, None] + np.arange(2)).ravel()
        # The parental haplotype that each haplotype copies at the current position. A founder's is its own.
        offspring_parents = members[np.array(design.parents)].transpose(0, 2, 1).ravel()
        self._copied_haplotypes = np.r_[np.arange(2 * self.founder_count), 2 * offspring_parents]

        parent_weights = np.zeros((member_count, member_count))
        for offspring_index, parents in enumerate(design.parents, design.founder_count):
            parent_weights[offspring_index, list(parents)] = 0.5
        contributions = np.linalg.inv(np.eye(member_count) - parent_weights)[-family_size:]
        mendelian_variances = np.where(np.arange(member_count) < design.founder_count, 1, 0.5)
        self._founder_contributions = contributions[:, : design.founder_count]
        self._relationship = contributions * mendelian_variances @ contributions.T

    def recombine_haplotypes(self, morgans: float) -> None:
        """Advance every meiosis by a map distance, with Haldane's map function. Infinity starts a new chromosome."""
        offspring_haplotypes = self._copied_haplotypes[2 * self.founder_count :]
        offspring_haplotypes ^= self._rng.random(len(offspring_haplotypes)) < -np.expm1(-2 * morgans) / 2

    def find_carriers(self, founder_haplotypes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
        """Return the samples that inherit each run `founder_haplotypes[start:end]`. A homozygote is listed twice.

        `founder_haplotypes` is a permutation of all founders' haplotypes.
        """
        haplotypes = founder_haplotypes
        if self.family_count:
            founder_ranks = np.empty_like(founder_haplotypes)
            founder_ranks[founder_haplotypes] = np.arange(len(founder_haplotypes))
            ranks = founder_ranks[self._copied_haplotypes[self._copied_haplotypes[self._sample_haplotypes]]]
            haplotypes = np.argsort(ranks)
            starts, ends = np.searchsorted(ranks[haplotypes], [starts, ends])
        samples = haplotypes // 2
        return [samples[start:end] for start, end in zip(starts, ends, strict=True)]

    def compute_sample_means(self, founder_values: np.ndarray) -> np.ndarray:
        """Return the mean of each sample's founders' rows of `founder_values`, weighted by expected contribution."""
        means = np.empty((self.sample_count, founder_values.shape[1]))
        means[self._unrelated_samples] = founder_values[: len(self._unrelated_samples)]
        family_values = founder_values[self._family_founders]
        means[self.family_samples] = np.einsum("sm,mfk->fsk", self._founder_contributions, family_values)
        return means

    def get_sample_lineages(self) -> np.ndarray:
        """Return each sample's lineage index. Relatives share one."""
        lineages = np.empty(self.sample_count, int)
        lineages[self._unrelated_samples] = np.arange(len(self._unrelated_samples))
        lineages[self.family_samples] = np.arange(len(self._unrelated_samples), self.lineage_count)[:, None]
        return lineages

    def draw_polygenic_values(self) -> np.ndarray:
        """Return a standard normal value for each sample. The covariance of two samples is twice their kinship."""
        values = self._rng.normal(size=self.sample_count)
        values[self.family_samples] = values[self.family_samples] @ np.linalg.cholesky(self._relationship).T
        return values

    def build_kinship_table(self, sample_ids: np.ndarray) -> pd.DataFrame:
        """Return `#IID1 IID2 KINSHIP`, as in PLINK 2's `.kin0`, for every pair with a positive pedigree kinship."""
        first_members, second_members = np.nonzero(np.triu(self._relationship.round(12), 1))
        return pd.DataFrame(
            {
                "#IID1": sample_ids[self.family_samples[:, first_members].ravel()],
                "IID2": sample_ids[self.family_samples[:, second_members].ravel()],
                "KINSHIP": np.tile(self._relationship[first_members, second_members] / 2, self.family_count),
            }
        )
