"""The choice of estimator and threshold for related pairs and ancestry PCs, given the options and the markers.

Pairs are tables `first second kinship` of store indices, in which `first` is below `second`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from raremap.cohort.adjusted_kinship import ADJUSTED_NOISE_MARGIN, compute_adjusted_kinship, screen_candidate_pairs
from raremap.cohort.kinship import KING_NOISE_MARGIN, find_related_pairs
from raremap.cohort.markers import Markers, MarkerShortage, check_marker_count, select_spaced_indices
from raremap.cohort.pca import DEFAULT_PC_COUNT, MIN_PCA_MARKER_COUNT, PrincipalAxes, estimate_principal_axes
from raremap.cohort.relatives import (
    DUPLICATE_KINSHIP,
    FIRST_DEGREE_KINSHIP,
    MAX_FAMILY_SIZE,
    SECOND_DEGREE_KINSHIP,
    THIRD_DEGREE_KINSHIP,
    count_family_members,
    list_family_pairs,
    select_relatives_to_remove,
    split_large_families,
)
from raremap.errors import InputError

MIN_KINSHIP_MARKER_COUNT = (KING_NOISE_MARGIN / DUPLICATE_KINSHIP) ** 2
"""With fewer markers, not even duplicates can be found."""

_MAX_REFERENCE_SAMPLE_COUNT = 20_000
# This many markers suffice to find third-degree relatives.
_MAX_REFERENCE_MARKER_COUNT = 4_608
# With fewer reference samples, the error of their allele frequencies biases the adjusted kinship of all other pairs.
_MIN_ADJUSTMENT_SAMPLE_COUNT = 50
# KING gives unrelated admixed samples up to half the Fst of their source populations.
_MAX_ADMIXTURE_KINSHIP = 0.1
# A larger connected component may be a chain of admixed samples, and has too many pairs to estimate them all.
_MAX_PEDIGREE_SIZE = 100
_MAX_PAIRS_PER_SAMPLE = 20
_MIN_PAIR_LIMIT = 20_000
# `qc/related_pairs.tsv` has this precision, so the table reproduces the pairs exactly.
_KINSHIP_DECIMALS = 6


class KinshipEstimate(NamedTuple):
    """The related pairs, and how they were found."""

    pairs: pd.DataFrame
    threshold: float
    """Every pair whose estimate exceeds it is among `pairs`. Pairs within a family may have a lower kinship."""
    marker_count: int


@dataclass(frozen=True, kw_only=True)
class StructureEstimator:
    """The estimates for the included samples. Kinship and PCs share one set of principal axes."""

    markers: Markers
    is_included: np.ndarray
    axis_count: int = DEFAULT_PC_COUNT
    user_pairs: pd.DataFrame | None = None
    """The related pairs of the user's table, which replace KING's in the selection of the reference samples."""
    thread_count: int = 1

    @cached_property
    def axes(self) -> PrincipalAxes:
        """The principal axes of the reference samples."""
        return estimate_principal_axes(self.markers, self.reference_indices, self.axis_count)

    @cached_property
    def reference_indices(self) -> np.ndarray:
        """The store indices of unrelated samples, from a random subset if the cohort is large."""
        permuted_indices = np.random.default_rng(0).permutation(np.flatnonzero(self.is_included))
        is_candidate = np.zeros_like(self.is_included)
        is_candidate[permuted_indices[:_MAX_REFERENCE_SAMPLE_COUNT]] = True
        threshold = max(THIRD_DEGREE_KINSHIP, ADJUSTED_NOISE_MARGIN / np.sqrt(len(self.markers.sites)))
        if self.user_pairs is None:
            marker_indices = select_spaced_indices(len(self.markers.sites), _MAX_REFERENCE_MARKER_COUNT)
            pairs, _ = find_related_pairs(
                self.markers.select_markers(marker_indices),
                np.flatnonzero(is_candidate),
                threshold,
                self.thread_count,
                max_pair_count=_compute_pair_limit(is_candidate),
            )
        else:
            threshold = THIRD_DEGREE_KINSHIP
            pairs = self.user_pairs[self.user_pairs["kinship"] > threshold]
        pairs, _ = split_large_families(
            pairs, threshold, max_size=_MAX_PEDIGREE_SIZE, max_threshold=_MAX_ADMIXTURE_KINSHIP
        )
        is_relative = select_relatives_to_remove(pairs, is_candidate, is_case=np.zeros_like(is_candidate))
        return np.flatnonzero(is_candidate & ~is_relative)

    def estimate_pairs_to_prune(self, max_kinship: float | None) -> KinshipEstimate:
        """Return the pairs whose KING kinship exceeds `max_kinship`, by default down to the second degree."""
        threshold = _select_threshold(len(self.markers.sites), KING_NOISE_MARGIN, max_kinship, SECOND_DEGREE_KINSHIP)
        pairs, _ = find_related_pairs(self.markers, np.flatnonzero(self.is_included), threshold, self.thread_count)
        return KinshipEstimate(pairs, threshold, len(self.markers.sites))

    def estimate_pairs_to_model(self, max_kinship: float | None) -> KinshipEstimate:
        """Return the mixed model's pairs, by default down to the third degree.

        They are adjusted for ancestry, unless there are too few markers or unrelated samples for PCs.
        """
        is_adjusted = (
            check_marker_count(self.markers, MIN_PCA_MARKER_COUNT) is None
            and len(self.reference_indices) >= _MIN_ADJUSTMENT_SAMPLE_COUNT
            and len(self.axes.marker_indices) >= MIN_KINSHIP_MARKER_COUNT
        )
        pairs, threshold, marker_count = self._find_pairs(max_kinship, is_adjusted=is_adjusted)
        if max_kinship is None:
            pairs, threshold = split_large_families(
                pairs, threshold, max_size=MAX_FAMILY_SIZE, max_threshold=FIRST_DEGREE_KINSHIP
            )
        _validate_family_sizes(pairs, f"the pairs with an estimated kinship above {threshold:.3g}")
        if max_kinship is None and is_adjusted:
            pairs = self._complete_families(pairs, min(threshold, SECOND_DEGREE_KINSHIP) / 2)
        return KinshipEstimate(pairs.reset_index(drop=True), threshold, marker_count)

    def _find_pairs(self, max_kinship: float | None, *, is_adjusted: bool) -> KinshipEstimate:
        """Return the pairs above the threshold, which rises if there are too many to hold."""
        sample_indices = np.flatnonzero(self.is_included)
        pair_limit = _compute_pair_limit(self.is_included)
        if is_adjusted:
            marker_count = len(self.axes.marker_indices)
            threshold = _select_threshold(marker_count, ADJUSTED_NOISE_MARGIN, max_kinship, THIRD_DEGREE_KINSHIP)
            candidates = screen_candidate_pairs(
                self.markers,
                self.axes,
                sample_indices,
                threshold,
                thread_count=self.thread_count,
                max_pair_count=pair_limit,
            )
            pairs = self._adjust_pairs(candidates.pairs)
        else:
            marker_count = len(self.markers.sites)
            threshold = _select_threshold(marker_count, KING_NOISE_MARGIN, max_kinship, THIRD_DEGREE_KINSHIP)
            candidates = find_related_pairs(
                self.markers, sample_indices, threshold, self.thread_count, max_pair_count=pair_limit
            )
            pairs = candidates.pairs.round(_KINSHIP_DECIMALS)
        if candidates.threshold > (max(threshold, FIRST_DEGREE_KINSHIP) if max_kinship is None else threshold):
            raise InputError(
                f"more than {pair_limit:,} pairs have an estimated kinship of at least {candidates.threshold:.3g}, "
                "which is too many for the mixed model. Raise 'max_kinship', set 'kinship' to a table of related "
                "pairs, or set 'remove_relatives' to true."
            )
        threshold = max(threshold, candidates.threshold)
        return KinshipEstimate(pairs[pairs["kinship"] > threshold], threshold, marker_count)

    def _adjust_pairs(self, pairs: pd.DataFrame) -> pd.DataFrame:
        return pairs.assign(kinship=compute_adjusted_kinship(self.markers, self.axes, pairs).round(_KINSHIP_DECIMALS))

    def _complete_families(self, pairs: pd.DataFrame, min_kinship: float) -> pd.DataFrame:
        """Add the pairs above `min_kinship` within each family, such as cousins just below the threshold."""
        family_pairs = list_family_pairs(pairs[count_family_members(pairs) <= _MAX_PEDIGREE_SIZE])
        missing_pairs = family_pairs.merge(pairs, how="left_anti", on=["first", "second"])
        added_pairs = self._adjust_pairs(missing_pairs)
        return pd.concat([pairs, added_pairs[added_pairs["kinship"] > min_kinship]]).sort_values(["first", "second"])


def select_user_pairs(
    pairs: pd.DataFrame, is_included: np.ndarray, max_kinship: float | None, *, removes_relatives: bool
) -> pd.DataFrame:
    """Return the pairs of the user's table that exceed `max_kinship`.

    By default, the mixed model takes every pair with a positive kinship, and pruning those down to the second degree.
    """
    threshold = min(max_kinship or (SECOND_DEGREE_KINSHIP if removes_relatives else 0), DUPLICATE_KINSHIP)
    pairs = pairs.round(_KINSHIP_DECIMALS)
    pairs = pairs[pairs["kinship"] > threshold].reset_index(drop=True)
    if not removes_relatives:
        is_pair_included = is_included[pairs["first"]] & is_included[pairs["second"]]
        _validate_family_sizes(pairs[is_pair_included], f"the pairs in 'kinship' with a kinship above {threshold:.3g}")
    return pairs


def check_kinship_markers(markers: Markers, max_kinship: float | None) -> MarkerShortage | None:
    """Return the shortage if the markers allow no estimate of kinship. Raise `InputError` if `max_kinship` is set."""
    shortage = check_marker_count(markers, MIN_KINSHIP_MARKER_COUNT)
    if shortage is not None and max_kinship is not None:
        raise InputError(
            f"parameter 'max_kinship' is {max_kinship:g}, but kinship cannot be estimated: at least {shortage}. Set "
            "'kinship' to a table of related pairs, add genome-wide variants to 'genotypes', or omit 'max_kinship'."
        )
    return shortage


def _select_threshold(marker_count: int, noise_margin: float, max_kinship: float | None, default: float) -> float:
    """Return `max_kinship`, or else the closest value to `default` that unrelated pairs do not reach by chance."""
    min_threshold = noise_margin / float(np.sqrt(marker_count))
    if max_kinship is not None and max_kinship < min_threshold:
        raise InputError(
            f"parameter 'max_kinship' is {max_kinship:g}, but unrelated pairs reach that by chance with the "
            f"{marker_count:,} usable markers. Raise it to {np.ceil(min_threshold * 1e3) / 1e3:g}, omit it, or "
            "set 'kinship' to a table of related pairs."
        )
    return min(max_kinship or max(default, min_threshold), DUPLICATE_KINSHIP)


def _compute_pair_limit(is_included: np.ndarray) -> int:
    return max(_MAX_PAIRS_PER_SAMPLE * int(is_included.sum()), _MIN_PAIR_LIMIT)


def _validate_family_sizes(pairs: pd.DataFrame, description: str) -> None:
    family_size = count_family_members(pairs).max(initial=0)
    if family_size > MAX_FAMILY_SIZE:
        raise InputError(
            f"{description} connect {family_size:,} samples into one family, and the mixed model allows "
            f"{MAX_FAMILY_SIZE:,}. Set 'max_kinship' to a higher threshold ({THIRD_DEGREE_KINSHIP} keeps third-degree "
            f"relatives, and {SECOND_DEGREE_KINSHIP} second-degree ones), or set 'remove_relatives' to true."
        )
