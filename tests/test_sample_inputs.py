"""Tests of irregular phenotype, keep, PC and kinship files, and of the losses of samples."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from raremap.analysis import SampleStatus
from raremap.cohort.categorical import find_categorical_covariate
from raremap.cohort.covariates import encode_integer_covariate
from raremap.cohort.phenotypes import parse_phenotype_table
from raremap.cohort.sample_ids import IdScheme, SampleJoin, check_sample_join
from raremap.cohort.sample_lists import read_keep_list, read_kinship, read_pcs
from raremap.cohort.sample_qc import CohortStructure, SampleStatuses, select_samples
from raremap.cohort.traits import Trait
from raremap.diagnostics import Diagnostics
from raremap.errors import InputError
from raremap.params import PhenotypeOptions

FAMILY_SCHEME = IdScheme(uses_family_ids=True)
SAMPLE_COUNT = 1000
SAMPLE_INDICES = np.arange(SAMPLE_COUNT)
IS_CASE = SAMPLE_INDICES < 200


@pytest.fixture
def write_text(tmp_path):
    def write_text(text, name="samples.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_text


@pytest.fixture
def parse_texts(write_text):
    def parse_texts(*texts, uses_family_ids=False, **options):
        paths = [write_text(text, f"table{index}.txt") for index, text in enumerate(texts)]
        return parse_phenotype_table(paths, PhenotypeOptions(trait="y", **options), uses_family_ids=uses_family_ids)

    return parse_texts


@pytest.mark.parametrize(
    ("name", "options"), [("eid", {}), ("person_id", {}), ("sample.id", {}), ("barcode", {"id_column": "barcode"})]
)
def test_id_column_is_recognised_or_declared(name, options, parse_texts):
    assert parse_texts(f"y,{name}\n1,b\n0,a\n", **options).sample_ids.tolist() == ["a", "b"]


@pytest.mark.parametrize(("options", "message"), [({}, "id_column"), ({"id_column": "barcod"}, "'barcode'")])
def test_unknown_id_column_is_rejected(options, message, parse_texts):
    with pytest.raises(InputError, match=message):
        parse_texts("y,barcode\n1,b\n0,a\n", **options)


def test_family_ids_are_joined_in_every_sample_file(parse_texts, write_text):
    expected = ["f_1", "g_1"]
    phenotypes = parse_texts("FID IID y\nf 1 0\ng 1 1\n", "IID x\ng_1 5\nf_1 4\n", covariates="x", uses_family_ids=True)
    assert phenotypes.sample_ids.tolist() == expected
    assert phenotypes.covariates["x"].tolist() == [4, 5]
    for text in ("f 1\ng 1\n", "#FID\tIID\nf\t1\ng\t1\n", "IID\tstatus\nf_1\tok\ng_1\tok\n", "f_1\ng_1\n"):
        assert read_keep_list(write_text(text), FAMILY_SCHEME).tolist() == expected
    assert read_pcs(write_text("f 1 0.1\ng 1 0.2\n"), FAMILY_SCHEME).index.tolist() == expected
    pairs = read_kinship(write_text("#FID1 IID1 FID2 IID2 KINSHIP\nf 1 g 1 0.25\n"), uses_family_ids=True)
    assert pairs.to_numpy().tolist() == [[*expected, 0.25]]


def test_phenotype_files_are_joined_by_id(parse_texts):
    actual = parse_texts("IID,y,age\nb,1,50\na,0,\nd,1,\n", "eid;age\nc;70,5\nb;50,0\na;40\n", covariates="age")
    assert actual.sample_ids.tolist() == ["a", "b", "c", "d"]
    np.testing.assert_array_equal(actual.traits[0].values, [0, 1, np.nan, 1])
    np.testing.assert_array_equal(actual.covariates["age"], [40, 50, 70.5, np.nan])


def test_column_that_differs_between_files_is_rejected(parse_texts):
    with pytest.raises(InputError, match=r"'age' is also in .* 'b' has '51' here and '50' there"):
        parse_texts("IID,y,age\na,0,40\nb,1,50\n", "IID,age\na,40\nb,51\n", covariates="age")


@pytest.mark.parametrize("codes", [["-1"], ["-1", "-2", "-3"], ["8", "9"]])
def test_answer_codes_in_binary_trait_are_rejected_until_declared(codes, parse_texts):
    values = ["0", "1"] * 20 + codes * 5
    text = "IID,y\n" + "".join(f"s{index:03},{value}\n" for index, value in enumerate(values))
    with pytest.raises(InputError, match=rf"{codes[0]}.*missing_values"):
        parse_texts(text)
    trait = parse_texts(text, missing_values=codes).traits[0]
    assert trait.case_label == "1"
    assert np.isnan(trait.values).sum() == 5 * len(codes)


def test_code_in_covariate_is_rejected_until_declared(parse_texts):
    text = "IID,y,x\na,0,1\nb,1,2\nc,0,1.0\nd,1,9\ne,0,1\nf,1,2\n"
    with pytest.raises(InputError, match=r"'x' has 9 .*missing_values.*categorical_covariates"):
        parse_texts(text, covariates="x")
    assert parse_texts(text, covariates="x", missing_values="9").covariates["x"].isna().sum() == 1
    assert list(parse_texts(text, categorical_covariates="x").covariates) == ["x=2", "x=9"]


def test_date_covariate_counts_days(parse_texts):
    actual = parse_texts("IID,y,visit\na,0,1970-01-02\nb,1,1971-01-01\nc,1,NA\n", covariates="visit")
    np.testing.assert_array_equal(actual.covariates["visit"], [1, 365, np.nan])


@pytest.mark.parametrize(
    "text",
    ["sample_id,batch\na,b1\nc,b1\n", "batch\teid\nb1\ta\nb2\tc\n", "a b1\nc b1\n", "0 a\n0 c\n", "f a 0 0\ng c 0 0\n"],
)
def test_keep_list_ignores_other_columns(text, write_text):
    assert read_keep_list(write_text(text)).tolist() == ["a", "c"]


@pytest.mark.parametrize(
    ("header", "prefix"),
    [
        ("", "f {} "),
        ("", "{} "),
        ("FID IID PC1 PC2\n", "f {} "),
        ("#IID SID PC1 PC2\n", "{} 0 "),
        ("#FID IID Height ALLELE_CT NAMED_ALLELE_DOSAGE_SUM PC1_AVG PC2_AVG\n", "f {} 170 2000 731 "),
        ("#IID PHENO1 ALLELE_CT SCORE1_SUM SCORE1_AVG SCORE2_AVG\n", "{} 2 2000 200 "),
        ("IID population PC1 PC2\n", "{} EUR "),
        ("IID north east\n", "{} "),
        ("IID ancestry_PC1 east\n", "{} "),
    ],
)
def test_pc_file_yields_only_its_pcs(header, prefix, write_text):
    actual = read_pcs(write_text(f"{header}{prefix.format('b')}0.1 -2e-05\n{prefix.format('a')}-0.3 0.4\n"))
    assert actual.index.tolist() == ["a", "b"]
    assert actual.to_numpy().tolist() == [[-0.3, 0.4], [0.1, -2e-05]]


def test_code_in_pc_is_rejected_until_declared(write_text):
    path = write_text("IID PC1\na 0.1\nb -0.2\nc -999\n")
    with pytest.raises(InputError, match=r"-999.*missing_values"):
        read_pcs(path)
    assert read_pcs(path, missing_values=["-999"])["PC1"].isna().tolist() == [False, False, True]


def summarise_join(genotyped_ids, accepted=()):
    join = SampleJoin(
        path="phenotypes.tsv",
        label="'phenotypes'",
        file_ids=pd.Index([f"s{index}" for index in SAMPLE_INDICES]),
        genotyped_ids=pd.Index(genotyped_ids),
        binary_traits={"y": IS_CASE.astype(float)},
        is_always_noted=True,
    )
    diagnostics = Diagnostics()
    check_sample_join(join, accepted=accepted, diagnostics=diagnostics)
    return diagnostics.format_summary()


def test_subset_on_either_side_is_noted():
    enriched_ids = [f"s{index}" for index in range(300)] + [f"other{index}" for index in range(25)]
    assert "700 of 1,000 sample IDs of 'phenotypes' are not genotyped" in summarise_join(enriched_ids)
    assert "4,000 of 5,000 genotyped samples are not in" in summarise_join([f"s{index}" for index in range(5000)])


@pytest.mark.parametrize(
    ("is_renamed", "message"), [(SAMPLE_INDICES < 100, "100 of 200 cases"), (SAMPLE_INDICES % 3 > 0, "67%")]
)
def test_unmatched_ids_on_both_sides_are_rejected_until_accepted(is_renamed, message):
    genotyped_ids = [f"{'t' if is_renamed[index] else 's'}{index}" for index in SAMPLE_INDICES]
    with pytest.raises(InputError, match=rf"{message}.*genotypes have 't\d'.*'sample_ids'"):
        summarise_join(genotyped_ids)
    assert f"{is_renamed.sum()} of 1,000" in summarise_join(genotyped_ids, accepted=["sample_ids"])


def summarise_filters(status, is_lost, accepted=()):
    statuses = SampleStatuses.from_sample_count(SAMPLE_COUNT)
    values = IS_CASE.astype(float)
    covariate = SAMPLE_INDICES % 7.0
    relative_indices = np.zeros(0, int)
    match status:
        case SampleStatus.LOW_CALL_RATE:
            statuses.exclude_samples(is_lost, status)
        case SampleStatus.MISSING_TRAIT:
            values[is_lost] = np.nan
        case SampleStatus.MISSING_COVARIATE:
            covariate[is_lost] = np.nan
        case SampleStatus.ONE_SIDED_COVARIATE:
            covariate = is_lost.astype(float)
        case SampleStatus.RELATED:
            relative_indices = np.flatnonzero(is_lost)
    structure = CohortStructure(
        sample_ids=SAMPLE_INDICES.astype(str),
        call_rates=np.ones(SAMPLE_COUNT),
        status_codes=statuses.codes,
        sexes=None,
        related_pairs=pd.DataFrame({"first": relative_indices % 200, "second": relative_indices, "kinship": 0.25}),
        removes_relatives=True,
        pc_scores=np.zeros((SAMPLE_COUNT, 0)),
        marker_sites=pd.DataFrame(),
        ungenotyped_ids=np.zeros(0, str),
    )
    diagnostics = Diagnostics()
    covariates = pd.DataFrame({"x": covariate})
    select_samples(structure, Trait("y", values, "1"), covariates, accepted_losses=accepted, diagnostics=diagnostics)
    return diagnostics.format_summary()


@pytest.mark.parametrize(
    ("status", "is_lost", "loss_name"),
    [
        (SampleStatus.LOW_CALL_RATE, SAMPLE_INDICES < 100, "sample_call_rate"),
        (SampleStatus.LOW_CALL_RATE, SAMPLE_INDICES % 3 > 0, "sample_call_rate"),
        (SampleStatus.MISSING_COVARIATE, SAMPLE_INDICES >= 600, "missing_phenotypes"),
        (SampleStatus.ONE_SIDED_COVARIATE, SAMPLE_INDICES < 100, "missing_phenotypes"),
    ],
)
def test_implausible_sample_loss_is_rejected_until_accepted(status, is_lost, loss_name):
    with pytest.raises(InputError, match=f"'{loss_name}' to the parameter 'accept_losses'"):
        summarise_filters(status, is_lost)
    assert f"{is_lost.sum()} of 1,000 samples" in summarise_filters(status, is_lost, accepted=[loss_name])


@pytest.mark.parametrize(
    ("status", "is_lost"),
    [
        (SampleStatus.MISSING_TRAIT, SAMPLE_INDICES % 10 > 0),
        (SampleStatus.MISSING_COVARIATE, SAMPLE_INDICES % 5 == 0),
        (SampleStatus.RELATED, SAMPLE_INDICES >= 800),
    ],
)
def test_plausible_sample_loss_is_noted(status, is_lost):
    assert f"{is_lost.sum()} of 1,000 samples" in summarise_filters(status, is_lost)


@pytest.mark.parametrize("is_binary", [False, True])
def test_only_category_codes_become_categorical(is_binary):
    rng = np.random.default_rng(0)
    sample_count = 20_000
    age = rng.integers(40, 71, sample_count)
    count = rng.poisson(2, sample_count)
    centre = rng.integers(0, 12, sample_count)
    predictor = 0.03 * (age - 55) + 0.002 * (age - 55) ** 2 + 0.2 * count + rng.normal(0, 0.3, 12)[centre] - 2
    y = (
        (rng.random(sample_count) < expit(predictor)) * 1.0
        if is_binary
        else predictor + rng.normal(size=sample_count) * 2
    )
    covariates = pd.DataFrame({"age": age, "centre": 11_000 + centre, "count": count}, dtype=float)
    name, _ = find_categorical_covariate(covariates, y, candidate_names=list(covariates), is_binary=is_binary)
    assert name == "centre"
    encoded = encode_integer_covariate(covariates, name, np.ones(sample_count, bool))
    assert encoded.shape[1] == 2 + 11
    assert find_categorical_covariate(encoded, y, candidate_names=["age", "count"], is_binary=is_binary) is None
