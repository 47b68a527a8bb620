"""Tests of the step that estimates kinship and PCs, on simulated pedigrees with admixture."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import seeds

from raremap.cohort import structure as structure_module
from raremap.cohort.adjusted_kinship import compute_adjusted_kinship, screen_candidate_pairs
from raremap.cohort.duplicates import label_loci, validate_no_duplicates, weigh_matching_pairs
from raremap.cohort.kinship import find_related_pairs
from raremap.cohort.markers import MARKER_WINDOW_SIZE, Markers, pack_bit_planes
from raremap.cohort.pca import compute_pc_scores, estimate_principal_axes
from raremap.cohort.phenotypes import SampleLists
from raremap.cohort.relatives import count_family_members, split_large_families
from raremap.cohort.sample_qc import CohortStructure, select_samples
from raremap.cohort.structure import StructureEstimator
from raremap.cohort.traits import Trait
from raremap.cohort.variant_qc import VariantIndex
from raremap.diagnostics import Diagnostics
from raremap.errors import InputError
from raremap.formats.archive import load_record, save_record
from raremap.formats.genotypes.store import MISSING
from raremap.params import StructureOptions
from raremap.steps.estimate_structure import estimate_structure

MARKER_COUNT = 6000
PAIR_KEY = ["first", "second"]


def create_markers(codes):
    marker_indices = np.arange(len(codes))
    chroms = (marker_indices * 22 // max(len(codes), 1) + 1).astype(str)
    sites = pd.DataFrame({"chrom": chroms, "pos": marker_indices * MARKER_WINDOW_SIZE + 1, "ref": "A", "alt": "C"})
    return Markers(sites.sort_values(["chrom", "pos"], ignore_index=True), pack_bit_planes(codes.astype(np.uint8)))


class Pedigree:
    """Samples from two populations, with their true kinship and their fraction of the second ancestry."""

    def __init__(self, fst, marker_count=MARKER_COUNT):
        self.rng = np.random.default_rng(0)
        ancestral = self.rng.uniform(0.15, 0.85, marker_count)
        self.frequencies = self.rng.beta(ancestral * (1 / fst - 1), (1 - ancestral) * (1 / fst - 1), (2, marker_count))
        self.haplotypes = []
        self.ancestries = []
        self.kinship = np.zeros((1000, 1000))

    def add_founder(self, first_population, second_population):
        frequencies = self.frequencies[[first_population, second_population]]
        return self.add_sample(self.rng.random(frequencies.shape) < frequencies, first_population + second_population)

    def add_child(self, *parents):
        is_first = self.rng.random((2, self.frequencies.shape[1])) < 0.5
        haplotypes = np.where(is_first, *np.stack([self.haplotypes[parent] for parent in parents], axis=1))
        child = self.add_sample(haplotypes, sum(self.ancestries[parent] for parent in parents))
        self.kinship[child, :child] = self.kinship[:child, child] = self.kinship[list(parents), :child].mean(axis=0)
        return child

    def add_sample(self, haplotypes, ancestry_sum):
        index = len(self.haplotypes)
        self.haplotypes.append(haplotypes)
        self.ancestries.append(ancestry_sum / 2)
        self.kinship[index, index] = 0.5
        return index

    @property
    def codes(self):
        return np.sum(self.haplotypes, axis=1).T


@pytest.fixture(scope="module")
def pedigree():
    """Unrelated samples, a third of them admixed, and families whose first cousins differ in ancestry."""
    pedigree = Pedigree(fst=0.15)
    for populations in [(0, 0), (1, 1), (0, 1)] * 110:
        pedigree.add_founder(*populations)
    for _ in range(8):
        grandparents = pedigree.add_founder(0, 0), pedigree.add_founder(0, 0)
        for population in (0, 1):
            parents = pedigree.add_child(*grandparents), pedigree.add_founder(population, population)
            pedigree.add_child(*parents)
            pedigree.add_child(*parents)
    return pedigree


@pytest.fixture(scope="module")
def estimator(pedigree):
    codes = pedigree.codes
    codes[np.random.default_rng(1).random(codes.shape) < 0.03] = MISSING
    return StructureEstimator(markers=create_markers(codes), is_included=np.ones(codes.shape[1], bool))


def run_step(directory, codes, kinship_text=None, **options):
    sample_ids = np.array([f"s{index:04}" for index in range(codes.shape[1])])
    variants = pd.DataFrame({"chrom": ["1"]})
    sex_evidence = pd.DataFrame({"plink_sex": np.zeros(len(sample_ids), np.int8)})
    index = VariantIndex(variants, np.arange(1), sample_ids, np.ones(len(sample_ids)), sex_evidence)
    samples = SampleLists(phenotyped_ids=sample_ids, keep_ids=None, sex_column=None, sex_labels=None)
    if kinship_text is not None:
        (directory / "kinship").write_text(kinship_text)
    outputs = estimate_structure(
        StructureOptions(**options),
        variant_index=save_record(index, directory / "index"),
        samples=save_record(samples, directory / "samples"),
        markers=[save_record(create_markers(codes), directory / "markers")],
        kinship=None if kinship_text is None else directory / "kinship",
        output_directory=directory,
    )
    structure, diagnostics = (output.path for output in outputs)
    return load_record(CohortStructure, structure), load_record(Diagnostics, diagnostics).format_summary()


def format_kinship_table(rows):
    return "IID1 IID2 KINSHIP\n" + "".join(f"s{first:04} s{second:04} {value}\n" for first, second, value in rows)


def test_adjusted_pairs_match_pedigree_where_king_chains_admixed_samples(pedigree, estimator):
    sample_indices = np.flatnonzero(estimator.is_included)
    expected = np.triu(pedigree.kinship, 1)
    king_pairs, _ = find_related_pairs(estimator.markers, sample_indices, 0.0442)
    assert count_family_members(king_pairs).max() > 110

    pairs, threshold, _ = estimator.estimate_pairs_to_model(None)

    assert threshold == 0.0442
    assert pairs[PAIR_KEY].to_numpy().tolist() == np.argwhere(expected).tolist()
    errors = pairs["kinship"] - expected[pairs["first"], pairs["second"]]
    assert abs(errors.mean()) < 0.01
    assert errors.abs().max() < 0.04


def test_adjusted_kinship_agrees_with_pc_relate(pedigree, estimator):
    codes = pedigree.codes
    design = np.column_stack([np.ones(codes.shape[1]), pedigree.ancestries])
    coefficients = np.linalg.lstsq(design[:330], codes[:, :330].T)[0]
    frequencies = np.clip((design @ coefficients).T / 2, 0.01, 0.99)
    residuals = codes - 2 * frequencies
    sds = np.sqrt(frequencies * (1 - frequencies))
    pairs = pd.DataFrame(itertools.combinations(range(320, 370), 2), columns=PAIR_KEY)
    expected = (residuals.T @ residuals / (4 * sds.T @ sds))[pairs["first"], pairs["second"]]
    assert compute_adjusted_kinship(estimator.markers, estimator.axes, pairs) == pytest.approx(expected, abs=0.02)


def test_screen_equals_adjusted_kinship_without_missing_calls(pedigree):
    markers = create_markers(pedigree.codes[:1000])
    axes = estimate_principal_axes(markers, np.arange(330), axis_count=3)
    pairs, _ = screen_candidate_pairs(markers, axes, np.arange(300, 400), 0.01, thread_count=2, max_pair_count=10**6)
    assert len(pairs) > 1000
    assert pairs["kinship"].to_numpy() == pytest.approx(compute_adjusted_kinship(markers, axes, pairs), abs=1e-5)


@settings(max_examples=10)
@given(seeds, st.integers(1, 500), st.integers(1, 3))
def test_pair_limit_keeps_closest_pairs(seed, max_pair_count, thread_count):
    markers = create_markers(np.random.default_rng(seed).integers(3, size=(200, 150)))
    all_pairs, _ = find_related_pairs(markers, np.arange(150), -1.0)
    actual, threshold = find_related_pairs(markers, np.arange(150), -1.0, thread_count, max_pair_count=max_pair_count)
    assert threshold == all_pairs["kinship"].nlargest(max_pair_count + 1).min()
    assert actual.equals(all_pairs[all_pairs["kinship"] > threshold].reset_index(drop=True))


def test_threshold_rises_only_in_large_families():
    chain = [(index, index + 1, 0.25 if index % 2 else 0.05) for index in range(9)]
    pairs = pd.DataFrame([*chain, (20, 21, 0.045)], columns=[*PAIR_KEY, "kinship"])
    actual, threshold = split_large_families(pairs, 0.0442, max_size=5, max_threshold=0.177)
    assert actual["kinship"].tolist() == [0.25] * 4 + [0.045]
    assert 0.05 < threshold < 0.055


def test_too_many_estimated_relatives_raise_default_threshold_or_are_rejected(estimator, monkeypatch):
    monkeypatch.setattr(structure_module, "MAX_FAMILY_SIZE", 9)
    with pytest.raises(InputError, match=r"connect 10 samples.*'remove_relatives'"):
        estimator.estimate_pairs_to_model(None)

    monkeypatch.undo()
    monkeypatch.setattr(structure_module, "_compute_pair_limit", lambda is_included: 220)
    _, threshold, _ = estimator.estimate_pairs_to_model(None)
    assert threshold > 0.06
    with pytest.raises(InputError, match=r"more than 220 pairs.*Raise 'max_kinship'"):
        estimator.estimate_pairs_to_model(0.05)


def test_cohort_of_one_sibship_has_kinship_but_no_pcs(tmp_path):
    pedigree = Pedigree(fst=0.1, marker_count=2000)
    parents = pedigree.add_founder(0, 0), pedigree.add_founder(0, 0)
    for _ in range(25):
        pedigree.add_child(*parents)
    structure, _ = run_step(tmp_path, pedigree.codes[:, 2:])
    assert structure.related_pairs["kinship"].tolist() == pytest.approx([0.25] * 300, abs=0.06)
    assert structure.pc_scores.shape == (25, 0)


def test_default_pcs_do_not_raise_min_sample_count(pedigree, tmp_path):
    structure, _ = run_step(tmp_path, pedigree.codes[:600, :200])
    trait = Trait("y", np.where(np.arange(200) < 22, np.arange(200), np.nan), None)
    statuses = select_samples(
        structure, trait, structure.pcs.assign(x=1), accepted_losses=(), diagnostics=Diagnostics()
    )
    assert structure.pc_scores.shape[1] == 10
    assert statuses.is_ok.sum() == 22


def test_relatives_do_not_drive_pcs_and_are_not_shrunk(monkeypatch):
    pedigree = Pedigree(fst=0.004)
    for populations in [(0, 0), (1, 1)] * 100:
        pedigree.add_founder(*populations)
    for mother in range(120):
        pedigree.add_child(mother, mother + 80)
    parents = pedigree.add_founder(0, 0), pedigree.add_founder(0, 0)
    for _ in range(30):
        pedigree.add_child(*parents)
    ancestries = np.array(pedigree.ancestries)
    is_included = np.ones(len(ancestries), bool)
    monkeypatch.setattr(structure_module, "_MAX_REFERENCE_SAMPLE_COUNT", 250)
    estimator = StructureEstimator(markers=create_markers(pedigree.codes), is_included=is_included)
    pairs = estimator.estimate_pairs_to_model(None).pairs

    scores = compute_pc_scores(estimator.markers, estimator.axes, pairs, is_included)[:, 0]

    assert abs(np.corrcoef(scores, ancestries)[0, 1]) > 0.85
    assert estimator.axes.shrinkage_factors[0] < 0.6
    is_reference = np.isin(np.arange(len(scores)), estimator.reference_indices)
    reference_slope, projected_slope = (
        np.polyfit(ancestries[:320][mask[:320]], scores[:320][mask[:320]], 1)[0]
        for mask in (is_reference, ~is_reference)
    )
    assert projected_slope / reference_slope == pytest.approx(1, abs=0.12)


def test_family_of_rare_ancestry_is_not_absorbed_by_its_own_pc():
    pedigree = Pedigree(fst=0.15)
    for _ in range(150):
        pedigree.add_founder(0, 0)
    parents = pedigree.add_founder(1, 1), pedigree.add_founder(1, 1)
    child = pedigree.add_child(*parents)
    estimator = StructureEstimator(markers=create_markers(pedigree.codes), is_included=np.ones(153, bool))
    kinships = estimator.estimate_pairs_to_model(None).pairs.set_index(PAIR_KEY)["kinship"]
    assert all(0.2 < kinships[parent, child] < 0.3536 for parent in parents)


@pytest.mark.parametrize("options", [{}, {"max_kinship": 0.1}])
def test_published_pairs_reproduce_estimated_pairs(pedigree, options, tmp_path):
    codes = pedigree.codes[:3000, 200:]
    expected, summary = run_step(tmp_path, codes, n_pcs=0, **options)
    assert expected.pc_scores.shape[1] == 0
    assert "Kinship was estimated from" in summary
    rows = [(first, second, f"{value:.6g}") for first, second, value in expected.related_pairs.itertuples(index=False)]
    actual, _ = run_step(tmp_path, codes[:0], format_kinship_table(rows), n_pcs=0, **options)
    assert len(rows) > 100
    assert actual.related_pairs.equals(expected.related_pairs)


@pytest.mark.parametrize(("marker_count", "sample_count", "pc_count"), [(200, 300, 0), (600, 300, 10), (600, 45, 2)])
@pytest.mark.parametrize("remove_relatives", [False, True])
def test_few_markers_still_find_duplicates(pedigree, marker_count, sample_count, pc_count, remove_relatives, tmp_path):
    codes = pedigree.codes[:marker_count, [*range(sample_count - 1), 7]]
    structure, summary = run_step(tmp_path, codes, remove_relatives=remove_relatives)
    duplicates = structure.related_pairs.query("kinship > 0.3536")
    assert duplicates[PAIR_KEY].to_numpy().tolist() == [[7, sample_count - 1]]
    assert structure.pc_scores.shape == (sample_count, pc_count)
    assert ("Ancestry PCs were not computed" in summary) == (pc_count == 0)


@pytest.mark.parametrize(
    ("marker_count", "options", "message"),
    [
        (100, {"n_pcs": 2}, "'n_pcs' is 2, but PCs cannot be computed.*'pcs'"),
        (600, {"n_pcs": 80}, "'n_pcs' is 80, but there are only .* unrelated"),
        (100, {"max_kinship": 0.2}, "'max_kinship' is 0.2, but kinship cannot be estimated.*'kinship'"),
        (600, {"max_kinship": 0.05}, r"'max_kinship' is 0.05.*Raise it to 0\.12"),
        (600, {"max_kinship": 0.15, "remove_relatives": True}, r"'max_kinship' is 0.15.*Raise it to 0\.177"),
    ],
)
def test_parameter_that_markers_cannot_serve_is_rejected(pedigree, marker_count, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_step(tmp_path, pedigree.codes[:marker_count, :70], **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 1, 0.26], [2, 3, 0.01], [8, 9, 0.4]]),
        ({"remove_relatives": True}, [[0, 1, 0.26], [8, 9, 0.4]]),
        ({"max_kinship": 0.45}, [[8, 9, 0.4]]),
    ],
)
def test_user_table_gives_each_positive_pair_once(options, expected, tmp_path):
    rows = [(1, 0, 0.25), (0, 1, 0.26), (3, 2, 0.01), (4, 5, -0.1), (6, 7, "nan"), (8, 8, 1), (8, 9, 0.4), (0, 99, 0.2)]
    structure, _ = run_step(tmp_path, np.zeros((0, 10)), format_kinship_table(rows), **options)
    assert structure.related_pairs.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, 1, 0.98)], "has the value 0.98.*halve them"),
        ([(index, index + 1, 0.003) for index in range(1100)], "connect 1,101 samples.*'max_kinship'"),
    ],
)
def test_unusable_user_table_is_rejected(rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_step(tmp_path, np.zeros((0, 1200)), format_kinship_table(rows))


def weigh_carriers(is_carrier, locus_count):
    variant_count, sample_count = is_carrier.shape
    return weigh_matching_pairs(*np.nonzero(is_carrier), np.arange(variant_count) % locus_count, sample_count)


def draw_rare_haplotypes(rng, variant_count, haplotype_count):
    return rng.random((variant_count, haplotype_count)) < rng.choice([0.5, 2, 5], (variant_count, 1)) / haplotype_count


@pytest.mark.parametrize(("variant_count", "locus_count", "duplicate_count"), [(600, 4, 400), (8000, 40, 1)])
def test_rare_variants_reveal_duplicates_unless_they_are_excluded(variant_count, locus_count, duplicate_count):
    is_carrier = draw_rare_haplotypes(np.random.default_rng(0), variant_count, 1000)
    evidence = weigh_carriers(np.hstack([is_carrier, is_carrier[:, :duplicate_count]]), locus_count)
    sample_indices = np.arange(1000 + duplicate_count)
    with pytest.raises(InputError, match=r"duplicate samples.*'kinship'"):
        validate_no_duplicates(evidence, sample_indices >= 0, sample_indices)
    validate_no_duplicates(evidence, sample_indices < 1000, sample_indices)


@settings(max_examples=10)
@given(seeds, st.sampled_from([(600, 12), (4000, 40)]))
def test_siblings_are_not_taken_for_duplicates(seed, layout):
    variant_count, locus_count = layout
    rng = np.random.default_rng(seed)
    parental = draw_rare_haplotypes(rng, variant_count, 800).reshape(variant_count, 2, 2, 200, 1)
    is_first = (rng.random((locus_count, 2, 200, 3)) < 0.5)[np.arange(variant_count) % locus_count]
    is_carrier = np.where(is_first, parental[:, :, 0], parental[:, :, 1]).any(axis=1).reshape(variant_count, -1)
    assert weigh_carriers(is_carrier, locus_count)["evidence"].sum() < 1


def test_shared_haplotypes_at_one_locus_are_not_evidence():
    is_carrier = draw_rare_haplotypes(np.random.default_rng(0), 3000, 300)
    assert weigh_carriers(np.hstack([is_carrier, is_carrier]), locus_count=1).empty


def test_loci_end_at_chromosomes_gaps_and_maximum_length():
    megabases = [9.9, 10.1, 20, *range(20, 32)]
    variants = pd.DataFrame({"chrom": ["1"] * 3 + ["2"] * 12, "pos": np.multiply(megabases, 10**6).astype(int)})
    assert label_loci(variants).tolist() == [1, 1, 2, *[3] * 10, 4, 4]
