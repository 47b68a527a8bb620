"""The confounders of `raremap simulate`, measured in the files that it writes."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from raremap.cohort.sample_lists import read_kinship
from raremap.errors import InputError
from raremap.params import read_params_file
from raremap.simulation.params import SimulationParams
from raremap.simulation.pedigree import Pedigree
from raremap.simulation.study import write_study

MISSING_CALL = -9


@dataclass(frozen=True)
class SimulatedStudy:
    directory: Path
    phenotypes: pd.DataFrame
    annotations: pd.DataFrame
    calls: np.ndarray
    """The ALT counts, of shape (variant_count, sample_count)."""

    @property
    def markers(self):
        """The calls of the variants that lie alone, outside every gene's blocks."""
        positions = self.annotations.groupby("chrom")["pos"]
        is_isolated = ~(positions.diff() < 600) & ~(positions.diff(-1) > -600)
        return self.calls[is_isolated & (self.calls.mean(axis=1) > 0.15)]


def simulate_study(directory, **options):
    write_study(SimulationParams(outdir=directory, **{"causal_genes": 0, "missing_rate": 0} | options))
    phenotypes = pd.read_csv(directory / "phenotypes.tsv", sep="\t")
    with pgenlib.PgenReader(bytes(directory / "genotypes.pgen")) as reader:
        calls = np.empty((reader.get_variant_ct(), len(phenotypes)), np.int8)
        reader.read_range(0, len(calls), calls)
    return SimulatedStudy(directory, phenotypes, pd.read_csv(directory / "annotations.tsv", sep="\t"), calls)


@pytest.fixture(scope="module")
def ancestry_study(tmp_path_factory):
    options = {"ancestries": 3, "admixed_fraction": 0.25, "ancestry_effect": 2, "ancestry_sd_ratio": 2}
    return simulate_study(tmp_path_factory.mktemp("ancestry"), samples=2000, markers=800, replicates=8, **options)


@pytest.fixture(scope="module")
def batch_study(tmp_path_factory):
    options = {"batch_effect": 3, "batch_singleton_excess": 0.5, "batch_missing_fraction": 0.2, "skewed": True}
    return simulate_study(tmp_path_factory.mktemp("batch"), samples=2000, markers=0, ancestries=1, **options)


def test_hudson_fst_between_ancestries_is_about_one_tenth(ancestry_study):
    frequencies = pd.DataFrame(ancestry_study.markers.T / 2).groupby(ancestry_study.phenotypes["ancestry"]).mean()
    for first, second in combinations(frequencies.drop("admixed").to_numpy(), 2):
        fst = ((first - second) ** 2).sum() / (first * (1 - second) + second * (1 - first)).sum()
        assert fst == pytest.approx(0.1, abs=0.02)


def test_admixed_samples_lie_between_ancestries(ancestry_study):
    labels = ancestry_study.phenotypes["ancestry"]
    markers = ancestry_study.markers.T
    frequencies = pd.DataFrame(markers).groupby(labels).mean().drop("admixed").to_numpy()
    max_proportions = pd.Series(np.linalg.lstsq(frequencies.T, markers.T)[0].max(axis=0)).groupby(labels).mean()
    assert (labels == "admixed").mean() == pytest.approx(0.25, abs=0.03)
    assert 0.55 < max_proportions["admixed"] < 0.8
    assert (max_proportions.drop("admixed") > 0.95).all()


def test_rare_variants_are_private_and_loads_differ(ancestry_study):
    allele_counts = ancestry_study.calls.sum(axis=1)
    counts_by_ancestry = pd.DataFrame(ancestry_study.calls.T).groupby(ancestry_study.phenotypes["ancestry"]).sum()
    ancestry_counts = (counts_by_ancestry.drop("admixed") > 0).sum()
    assert (ancestry_counts[(allele_counts >= 5) & (allele_counts <= 20)] == 1).mean() > 0.8
    loads = counts_by_ancestry.loc[:, allele_counts == 1].sum(axis=1)
    loads /= ancestry_study.phenotypes["ancestry"].value_counts()
    assert loads["ancestry3"] / loads["ancestry1"] == pytest.approx(2, rel=0.15)


def test_trait_mean_and_variance_differ_by_ancestry(ancestry_study):
    phenotypes = ancestry_study.phenotypes.query("ancestry in ('ancestry1', 'ancestry3')")
    is_last = phenotypes["ancestry"] == "ancestry3"
    design = sm.add_constant(phenotypes[["sex", "age", "x1", "x2", "x3"]].assign(is_last=is_last)).astype(float)
    linear_fits = [sm.OLS(y, design).fit() for _, y in phenotypes.filter(like="level").items()]
    logistic_fits = [sm.Logit(y, design).fit(disp=False) for _, y in phenotypes.filter(like="status").items()]
    assert len(linear_fits) == len(logistic_fits) == 8
    for fits in (linear_fits, logistic_fits):
        assert np.mean([fit.params["is_last"] for fit in fits]) == pytest.approx(2, abs=0.2)
    residuals = np.array([fit.resid for fit in linear_fits])
    assert residuals[:, is_last].std() / residuals[:, ~is_last].std() == pytest.approx(2, abs=0.1)
    assert np.abs(np.triu(np.corrcoef(residuals), 1)).max() < 0.15


def test_parameter_file_names_no_confounder(ancestry_study, batch_study):
    for study in (ancestry_study, batch_study):
        params = read_params_file(study.directory / "params.yaml")
        assert params["covariates"] == "sex,age,x1,x2,x3"
        assert "ancestry_column" not in params


def test_second_centre_has_excess_of_novel_singletons(batch_study):
    is_second = (batch_study.phenotypes["centre"] == "second").to_numpy()
    is_singleton = (batch_study.calls.sum(axis=1) == 1) & (batch_study.calls != MISSING_CALL).all(axis=1)
    is_in_second = batch_study.calls[is_singleton][:, is_second].any(axis=1)
    assert is_in_second.sum() / (~is_in_second).sum() == pytest.approx(1.5, abs=0.15)
    is_novel = batch_study.annotations["novel"][is_singleton]
    assert is_novel[is_in_second].mean() > is_novel[~is_in_second].mean() + 0.07


def test_second_centre_misses_carriers_calls(batch_study):
    is_second = (batch_study.phenotypes["centre"] == "second").to_numpy()
    assert (batch_study.calls[:, ~is_second] != MISSING_CALL).all()
    is_affected = (batch_study.calls == MISSING_CALL).any(axis=1)
    assert is_affected.mean() == pytest.approx(0.2, abs=0.07)
    carrier_counts = (batch_study.calls[is_affected] > 0).sum(axis=0)
    assert carrier_counts[is_second].sum() / carrier_counts[~is_second].sum() == pytest.approx(0.2, abs=0.04)


def test_skewed_trait_differs_by_centre(batch_study):
    levels = batch_study.phenotypes.groupby("centre")["level"]
    assert levels.mean().diff()["second"] == pytest.approx(3, abs=0.3)
    assert (levels.agg(stats.skew) > 2).all()


def test_common_signal_has_its_odds_ratio_and_is_in_ld_with_its_gene(tmp_path):
    study = simulate_study(tmp_path, samples=6000, genes=4, markers=0, ancestries=1, common_variants=1)
    [signal] = pd.read_csv(tmp_path / "truth" / "common_variants.tsv", sep="\t").itertuples()
    [signal_calls] = study.calls[study.annotations.eval("chrom == @signal.chrom and pos == @signal.pos")]
    design = sm.add_constant(study.phenotypes[["sex", "age", "x1", "x2", "x3"]].assign(signal=signal_calls))
    fit = sm.Logit(study.phenotypes["status"], design).fit(disp=False)
    assert fit.params["signal"] == pytest.approx(np.log(3.5), abs=3 * fit.bse["signal"])
    for exon in pd.read_csv(tmp_path / "groups" / "coding.tsv", sep="\t").itertuples():
        is_rare = study.annotations["pos"].between(exon.start + 1, exon.end) & (study.calls.sum(axis=1) < 100)
        has_rare_allele = study.calls[is_rare].any(axis=0)
        assert ((signal_calls[has_rare_allele] > 0).mean() > 0.6) == (exon.TargetGene == signal.gene)


@pytest.mark.parametrize(
    ("family_type", "expected_kinships"),
    [("sibships", [0.25] * 6), ("nuclear", [0.25] * 5), ("cousins", [0.0625] * 6)],
)
def test_markers_and_traits_follow_pedigree_kinship(family_type, expected_kinships, tmp_path):
    options = {"family_fraction": 0.5, "family_type": family_type, "polygenic_fraction": 0.9, "replicates": 30}
    study = simulate_study(tmp_path, samples=400, genes=1, markers=1500, ancestries=1, **options)
    pairs = read_kinship(tmp_path / "truth" / "kinship.kin0")
    assert pairs["kinship"].tolist() == expected_kinships * 50
    first, second = (pd.Index(study.phenotypes["IID"]).get_indexer(pairs[name]) for name in ("first", "second"))
    assert (study.phenotypes["family"].to_numpy()[first] == study.phenotypes["family"].to_numpy()[second]).all()

    marker_kinships = np.corrcoef(stats.zscore(study.markers, axis=1).T) / 2
    assert marker_kinships[first, second].mean() == pytest.approx(expected_kinships[0], abs=0.01)
    marker_kinships[first, second] = marker_kinships[second, first] = 0
    assert np.triu(marker_kinships, 1).max() < 0.07
    levels = stats.zscore(study.phenotypes.filter(like="level").to_numpy())
    assert (levels[first] * levels[second]).mean() == pytest.approx(0.9 * 2 * expected_kinships[0], abs=0.04)


@given(st.integers(4, 40), st.floats(0, 1), st.sampled_from(["sibships", "nuclear", "cousins"]), st.integers(3, 9))
def test_each_sample_inherits_two_haplotypes_of_its_own_founders(
    sample_count, family_fraction, family_type, family_size
):
    rng = np.random.default_rng(1)
    pedigree = Pedigree(sample_count, family_fraction, family_type, rng, family_size)
    pedigree.recombine_haplotypes(np.inf)
    leaves = rng.permutation(2 * pedigree.founder_count)
    carriers = pedigree.find_carriers(leaves, np.arange(len(leaves)), np.arange(len(leaves)) + 1)
    assert np.bincount(np.concatenate(carriers)).tolist() == [2] * sample_count
    for haplotype, samples in zip(leaves, carriers, strict=True):
        assert len(set(samples)) == len(samples)
        assert (pedigree.get_sample_lineages()[samples] == pedigree.founder_lineages[haplotype // 2]).all()
    lineage_means = pedigree.compute_sample_means(pedigree.founder_lineages[:, None])
    assert lineage_means[:, 0] == pytest.approx(pedigree.get_sample_lineages())


def test_trait_parameters_do_not_change_genotypes(tmp_path):
    options = {"samples": 100, "genes": 3, "markers": 20, "ancestries": 2, "family_fraction": 0.5}
    expected = simulate_study(tmp_path / "plain", **options)
    actual = simulate_study(tmp_path / "skewed", **options, skewed=True, polygenic_fraction=0.5, replicates=2)
    assert np.array_equal(actual.calls, expected.calls)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ancestry_effect": 1}, "'ancestry_effect' needs several ancestries"),
        ({"ancestries": 1, "admixed_fraction": 0.5}, "'admixed_fraction' needs several ancestries"),
        ({"study": "params.yaml", "family_fraction": 0.5}, "'family_fraction' needs simulated genotypes"),
        ({"genes": 3, "common_variants": 4}, "'common_variants' is 4, but 'genes' is 3"),
    ],
)
def test_ineffective_parameter_is_rejected(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_study(SimulationParams(outdir=tmp_path, **options))
