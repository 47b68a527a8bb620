"""Searches of all pairs of samples for relatives, on genotypes that are packed as bits, 64 markers to a word.

The between-family KING-robust estimator (Manichaikul et al. 2010) needs no allele frequencies. Over the markers that
are called in both samples, `kinship = 1/2 - sum((g1 - g2)^2) / (4 * min(H1, H2))`, where `g` is a sample's ALT count
and `H` is its count of heterozygous calls. Only the pairs above a threshold are kept.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd
from numba import float64, int64, uint8, uint64

from raremap.cohort.markers import Markers
from raremap.kernels import define_kernel
from raremap.progress import log_progress

KING_NOISE_MARGIN = 6 * 0.72
"""A threshold on KING's estimate must be at least this over sqrt(marker_count), which is six SDs in unrelated pairs."""

_TILE_SAMPLE_COUNT = 32
_BLOCK_MARKER_COUNT = 512
_WORD_BITS = 64
# The bit planes of a sample: heterozygous, homozygous for either allele, and homozygous for ALT.
_HET_PLANE = 0
_HOM_PLANE = 1
_HOM_ALT_PLANE = 2
_PLANE_COUNT = 3
_MIN_RESIDUAL_VARIANCE = 1e-6
_intrinsic: Any = numba.extending.intrinsic


class PairSearchResult(NamedTuple):
    """All pairs whose kinship exceeds `threshold`."""

    pairs: pd.DataFrame
    """The columns `first second kinship`."""
    threshold: float
    """The requested threshold, or a higher one if too many pairs exceeded it."""


def find_related_pairs(
    markers: Markers,
    sample_indices: np.ndarray,
    max_kinship: float,
    thread_count: int = 1,
    *,
    max_pair_count: float = math.inf,
) -> PairSearchResult:
    """Return each pair among `sample_indices` whose KING kinship exceeds `max_kinship`.

    `first` and `second` are store indices, and `first` precedes `second` in `sample_indices`. Of more than
    `max_pair_count` pairs, those with the highest kinship are returned.
    """
    bits = _pack_bits_by_sample(markers, sample_indices)
    return _search_tiles(partial(_find_tile_pairs, bits), sample_indices, max_kinship, thread_count, max_pair_count)


def screen_residual_pairs(
    markers: Markers,
    sample_indices: np.ndarray,
    max_kinship: float,
    thread_count: int,
    *,
    variances: np.ndarray,
    coordinates: np.ndarray,
    max_pair_count: float,
) -> PairSearchResult:
    """Like `find_related_pairs`, with half the correlation of the genotypes' residuals from ancestry as the kinship.

    `variances` has each sample's mean squared centred genotype. `coordinates`, of shape (sample_count, axis_count), has
    its projections onto orthonormal axes of ancestry, divided by the square root of the marker count. The result is
    exact if no call is missing.
    """
    bits = _pack_bits_by_sample(markers, sample_indices)
    residual_sds = np.sqrt(np.maximum(variances - (coordinates**2).sum(axis=1), _MIN_RESIDUAL_VARIANCE))
    search_tile = partial(_find_residual_tile_pairs, bits, variances, residual_sds, np.ascontiguousarray(coordinates))
    return _search_tiles(search_tile, sample_indices, max_kinship, thread_count, max_pair_count)


def _search_tiles(
    search_tile: Callable[[int, float], np.ndarray],
    sample_indices: np.ndarray,
    max_kinship: float,
    thread_count: int,
    max_pair_count: float,
) -> PairSearchResult:
    """Collect the pairs of all tiles, raising the threshold whenever more than `max_pair_count` exceed it."""
    tile_starts = range(0, len(sample_indices), _TILE_SAMPLE_COUNT)
    tiles = []
    pending_count = 0
    with ThreadPoolExecutor(thread_count) as pool:
        # Each call reads the current `max_kinship`, which never exceeds its final value.
        pending_tiles = pool.map(
            lambda tile_start: search_tile(tile_start, max_kinship), tile_starts, buffersize=4 * thread_count
        )
        for tile in log_progress(pending_tiles, "Kinship tiles", total=len(tile_starts)):
            tiles.append(tile)
            pending_count += len(tile)
            if pending_count > max_pair_count:
                rows, max_kinship = _keep_closest_pairs(np.concatenate(tiles), max_kinship, max_pair_count)
                tiles = [rows]
                pending_count = 0
    rows, max_kinship = _keep_closest_pairs(np.concatenate(tiles), max_kinship, max_pair_count)
    first_rows, second_rows, kinships = rows.T
    pairs = pd.DataFrame(
        {
            "first": sample_indices[first_rows.astype(int)],
            "second": sample_indices[second_rows.astype(int)],
            "kinship": kinships,
        }
    )
    return PairSearchResult(pairs.sort_values(["first", "second"], ignore_index=True), max_kinship)


def _keep_closest_pairs(rows: np.ndarray, max_kinship: float, max_pair_count: float) -> tuple[np.ndarray, float]:
    """Raise `max_kinship` until at most `max_pair_count` rows exceed it, and return those rows and its value."""
    kinships = rows[:, 2]
    if len(rows) > max_pair_count:
        rank = len(rows) - int(max_pair_count) - 1
        max_kinship = max(max_kinship, float(np.partition(kinships, rank)[rank]))
    return rows[kinships > max_kinship], max_kinship


def _pack_bits_by_sample(markers: Markers, sample_indices: np.ndarray) -> np.ndarray:
    """Return the bit planes, of shape (sample_count, 3, word_count). A missing call has no bit set in any plane."""
    marker_count = len(markers.sites)
    word_count = math.ceil(marker_count / _BLOCK_MARKER_COUNT) * _BLOCK_MARKER_COUNT // _WORD_BITS
    bits = np.zeros((len(sample_indices), _PLANE_COUNT, word_count), np.uint64)
    for block_start in log_progress(range(0, marker_count, _BLOCK_MARKER_COUNT), "Kinship marker blocks"):
        codes = markers.unpack_codes(slice(block_start, block_start + _BLOCK_MARKER_COUNT), sample_indices)
        _set_bits(codes, block_start // _WORD_BITS, bits)
    return bits


@define_kernel((uint8[:, ::1], int64, uint64[:, :, ::1]))
def _set_bits(codes: np.ndarray, first_word_index: int, bits: np.ndarray) -> None:
    """Pack `codes`, of shape (marker_count, sample_count), into the words of `bits` from `first_word_index` on."""
    marker_count, sample_count = codes.shape
    word_count = (marker_count + _WORD_BITS - 1) // _WORD_BITS
    words = np.zeros((word_count, _PLANE_COUNT, sample_count), np.uint64)
    for marker_index in range(marker_count):
        word_index = marker_index // _WORD_BITS
        shift = np.uint64(marker_index % _WORD_BITS)
        for sample_index in range(sample_count):
            code = codes[marker_index, sample_index]
            words[word_index, _HET_PLANE, sample_index] |= np.uint64(code == 1) << shift
            words[word_index, _HOM_PLANE, sample_index] |= np.uint64(code & 1 == 0) << shift
            words[word_index, _HOM_ALT_PLANE, sample_index] |= np.uint64(code == 2) << shift
    for sample_index in range(sample_count):
        for plane in range(_PLANE_COUNT):
            for word_index in range(word_count):
                bits[sample_index, plane, first_word_index + word_index] = words[word_index, plane, sample_index]


@_intrinsic
def _count_set_bits(typing_context: Any, word: Any) -> Any:
    """Count the set bits of `word` with the processor's population count instruction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(word), generate_code


# AVX-512 has a vector population count, which x86-64-v3 lacks.
@define_kernel((uint64[:, :, ::1], int64, float64), nogil=True, portable=False)
def _find_tile_pairs(bits: np.ndarray, tile_start: int, max_kinship: float) -> np.ndarray:
    """Return a row `first second kinship` for each related pair whose first sample is in one tile of samples.

    The tile stays in the CPU cache while every later sample is read once.
    """
    pairs = []
    for second in range(tile_start + 1, len(bits)):
        for first in range(tile_start, min(tile_start + _TILE_SAMPLE_COUNT, second)):
            both_het_count = 0
            first_only_het_count = 0
            second_only_het_count = 0
            opposite_hom_count = 0
            for word_index in range(bits.shape[2]):
                first_het = bits[first, _HET_PLANE, word_index]
                first_hom = bits[first, _HOM_PLANE, word_index]
                second_het = bits[second, _HET_PLANE, word_index]
                second_hom = bits[second, _HOM_PLANE, word_index]
                hom_alt_differs = bits[first, _HOM_ALT_PLANE, word_index] ^ bits[second, _HOM_ALT_PLANE, word_index]
                both_het_count += _count_set_bits(first_het & second_het)
                first_only_het_count += _count_set_bits(first_het & second_hom)
                second_only_het_count += _count_set_bits(first_hom & second_het)
                opposite_hom_count += _count_set_bits(first_hom & second_hom & hom_alt_differs)
            min_het_count = both_het_count + min(first_only_het_count, second_only_het_count)
            if min_het_count:
                squared_distance = 4 * opposite_hom_count + first_only_het_count + second_only_het_count
                kinship = 0.5 - squared_distance / (4 * min_het_count)
                if kinship > max_kinship:
                    pairs.append((float(first), float(second), kinship))
    return np.array(pairs) if pairs else np.empty((0, 3))


@define_kernel(
    (uint64[:, :, ::1], float64[::1], float64[::1], float64[:, ::1], int64, float64), nogil=True, portable=False
)
def _find_residual_tile_pairs(
    bits: np.ndarray,
    variances: np.ndarray,
    residual_sds: np.ndarray,
    coordinates: np.ndarray,
    tile_start: int,
    max_kinship: float,
) -> np.ndarray:
    """Return the rows of `screen_residual_pairs` whose first sample is in one tile of samples.

    The covariance of two samples follows from their variances and their squared distance, which needs only bit counts.
    """
    pairs = []
    for second in range(tile_start + 1, len(bits)):
        for first in range(tile_start, min(tile_start + _TILE_SAMPLE_COUNT, second)):
            call_count = 0
            one_het_count = 0
            opposite_hom_count = 0
            for word_index in range(bits.shape[2]):
                first_het = bits[first, _HET_PLANE, word_index]
                first_hom = bits[first, _HOM_PLANE, word_index]
                second_het = bits[second, _HET_PLANE, word_index]
                second_hom = bits[second, _HOM_PLANE, word_index]
                hom_alt_differs = bits[first, _HOM_ALT_PLANE, word_index] ^ bits[second, _HOM_ALT_PLANE, word_index]
                both_called = (first_het | first_hom) & (second_het | second_hom)
                call_count += _count_set_bits(both_called)
                one_het_count += _count_set_bits(both_called & (first_het ^ second_het))
                opposite_hom_count += _count_set_bits(first_hom & second_hom & hom_alt_differs)
            if call_count:
                mean_squared_distance = (4 * opposite_hom_count + one_het_count) / call_count
                covariance = (variances[first] + variances[second] - mean_squared_distance) / 2
                for axis_index in range(coordinates.shape[1]):
                    covariance -= coordinates[first, axis_index] * coordinates[second, axis_index]
                kinship = covariance / (2 * residual_sds[first] * residual_sds[second])
                if kinship > max_kinship:
                    pairs.append((float(first), float(second), kinship))
    return np.array(pairs) if pairs else np.empty((0, 3))
