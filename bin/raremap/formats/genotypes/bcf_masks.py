"""The rules of `CallFilters`, applied to the FORMAT fields of a BCF record.

Each field has shape (sample_count, values_per_sample). A missing number is negative or NaN, and passes every filter.
"""

import numpy as np

from raremap.formats.genotypes.reader import CallFilters

FILTER_FIELDS = frozenset(("FT", "AD", "DP", "GQ"))
# htslib writes a missing string as `.`, as padding, or as the byte 7.
_MISSING_FILTERS = [b".", b"", b"\7"]
_NO_SAMPLES = np.zeros(0, np.int64)


def find_masked_samples(
    fields: dict[str, np.ndarray], non_ref_indices: np.ndarray, call_filters: CallFilters
) -> list[np.ndarray]:
    """Return the indices of the samples that each of `MASK_REASONS` applies to. They may repeat and overlap.

    `non_ref_indices` are the samples whose call is not homozygous REF.
    """
    numbers = {name: values for name, values in fields.items() if values.size and values.dtype.kind != "S"}
    return [
        _find_failed_filters(fields.get("FT")),
        _find_samples_without_reads(numbers, non_ref_indices),
        _find_samples_below_thresholds(numbers, call_filters),
    ]


def _find_failed_filters(characters: np.ndarray | None) -> np.ndarray:
    if characters is None or characters.dtype.kind != "S" or not characters.size:
        return _NO_SAMPLES
    filters = characters.view(f"S{characters.shape[1]}").ravel()
    candidates = np.flatnonzero(filters != b"PASS")
    return candidates[~np.isin(filters[candidates], _MISSING_FILTERS)]


def _find_samples_without_reads(numbers: dict[str, np.ndarray], non_ref_indices: np.ndarray) -> np.ndarray:
    if "DP" not in numbers:
        if "AD" not in numbers:
            return _NO_SAMPLES
        return _select_zero_allele_depths(numbers["AD"], np.flatnonzero(numbers["AD"][:, 0] == 0))
    depths = numbers["DP"][:, 0]
    zero_or_missing_indices = np.flatnonzero(~(depths > 0))
    zero_indices = zero_or_missing_indices[depths[zero_or_missing_indices] == 0]
    if "AD" not in numbers:
        return zero_indices
    candidates = np.concatenate([zero_or_missing_indices, non_ref_indices])
    return np.concatenate([zero_indices, _select_zero_allele_depths(numbers["AD"], candidates)])


def _select_zero_allele_depths(allele_depths: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return those of the sample indices `candidates` whose every AD is 0."""
    candidates = candidates[allele_depths[candidates, 0] == 0]
    if not len(candidates):
        return candidates
    values = allele_depths[candidates]
    # The second lowest value of an integer type pads a short vector, and a NaN pads one of floats.
    is_padding = np.isnan(values) if values.dtype.kind == "f" else values == np.iinfo(values.dtype).min + 1
    return candidates[((values == 0) | is_padding).all(axis=1)]


def _find_samples_below_thresholds(numbers: dict[str, np.ndarray], call_filters: CallFilters) -> np.ndarray:
    indices = _NO_SAMPLES
    for name, threshold in (("DP", call_filters.min_dp), ("GQ", call_filters.min_gq)):
        if threshold and name in numbers:
            values = numbers[name][:, 0]
            indices = np.concatenate([indices, np.flatnonzero((values >= 0) & (values < threshold))])
    return indices
