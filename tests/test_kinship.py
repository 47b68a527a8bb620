"""Tests of kinship estimation, the removal of relatives, and ancestry PCs."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import seeds

from raremap.cohort.kinship import find_related_pairs
from raremap.cohort.markers import Markers, pack_bit_planes
from raremap.cohort.pca import compute_pc_scores, estimate_principal_axes
from raremap.cohort.relatives import select_duplicates_to_remove, select_relatives_to_remove
from raremap.formats.genotypes.store import HET, MISSING


def create_markers(codes):
    sites = pd.DataFrame({"chrom": np.arange(len(codes)) * 22 // len(codes)})
    return Markers(sites, pack_bit_planes(codes.astype(np.uint8)))


def create_pairs(edges, kinship=0.25):
    return pd.DataFrame(list(edges), columns=["first", "second"]).assign(kinship=kinship)


NO_PAIRS = create_pairs([(0, 1)])[:0]


def compute_king_kinship(first_codes, second_codes):
    is_called = (first_codes != MISSING) & (second_codes != MISSING)
    first_calls = first_codes[is_called]
    second_calls = second_codes[is_called]
    min_het_count = min((first_calls == HET).sum(), (second_calls == HET).sum())
    return 0.5 - ((first_calls - second_calls) ** 2).sum() / (4 * min_het_count)


@given(seeds, st.integers(30, 700), st.integers(3, 70))
def test_kinship_matches_king_formula(seed, marker_count, sample_count):
    codes = np.random.default_rng(seed).choice(4, (marker_count, sample_count), p=[0.35, 0.4, 0.15, 0.1])
    pairs, _ = find_related_pairs(
        create_markers(codes), np.arange(1, sample_count), max_kinship=-np.inf, thread_count=2
    )
    actual_edges = list(zip(pairs["first"], pairs["second"], strict=True))
    assert actual_edges == list(itertools.combinations(range(1, sample_count), 2))
    for first, second, kinship in pairs.iloc[::37].itertuples(index=False):
        assert kinship == pytest.approx(compute_king_kinship(codes[:, first], codes[:, second]))


@given(seeds, st.integers(2, 9))
def test_relative_removal_maximises_case_count_then_sample_count(seed, sample_count):
    rng = np.random.default_rng(seed)
    edges = [pair for pair in itertools.combinations(range(sample_count), 2) if rng.random() < 0.35]
    is_case = rng.random(sample_count) < 0.3
    is_kept = ~select_relatives_to_remove(create_pairs(edges), np.ones(sample_count, bool), is_case)
    unrelated_masks = [
        mask
        for mask in itertools.product([False, True], repeat=sample_count)
        if not any(mask[first] and mask[second] for first, second in edges)
    ]
    expected_counts = max(((is_case & mask).sum(), sum(mask)) for mask in unrelated_masks)
    assert tuple(is_kept) in unrelated_masks
    assert ((is_kept & is_case).sum(), is_kept.sum()) == expected_counts


def test_greedy_removal_on_path_graph_keeps_case_and_alternate_samples():
    sample_indices = np.arange(301)
    pairs = create_pairs(itertools.pairwise(range(301)))
    is_removed = select_relatives_to_remove(pairs, np.ones(301, bool), is_case=sample_indices == 100)
    assert is_removed.tolist() == (sample_indices % 2 == 1).tolist()


def test_duplicate_removal_keeps_included_copy_with_highest_call_rate():
    pairs = create_pairs([(0, 1), (0, 2), (1, 2), (2, 3)], [0.5, 0.5, 0.5, 0.25])
    call_rates = np.array([0.95, 0.99, 0.97, 0.9])
    assert select_duplicates_to_remove(pairs, np.ones(4, bool), call_rates).tolist() == [True, False, True, False]
    assert select_duplicates_to_remove(pairs, np.arange(4) != 1, call_rates).tolist() == [True, False, False, False]


def test_pcs_match_full_svd_without_ld_block():
    rng = np.random.default_rng(0)
    populations = rng.choice(3, 400, p=[0.5, 0.3, 0.2])
    frequencies = np.clip(rng.uniform(0.2, 0.5, (2200, 1)) + rng.normal(0, 0.08, (2200, 3)), 0.05, 0.95)
    codes = rng.binomial(2, frequencies[:, populations])
    means = codes[100:].mean(axis=1, keepdims=True)
    standardised_genotypes = (codes[100:] - means) / np.sqrt(means * (1 - means / 2))
    expected = np.linalg.svd(standardised_genotypes, full_matrices=False).Vh[:2]
    # These markers simulate an inversion, which would be the first PC without LD pruning.
    codes[:100] = codes[0]
    markers = create_markers(codes)
    axes = estimate_principal_axes(markers, np.arange(400), axis_count=2)
    actual = compute_pc_scores(markers, axes, NO_PAIRS, np.ones(400, bool))
    assert np.abs(np.corrcoef(actual.T, expected).diagonal(2)).min() > 0.995
