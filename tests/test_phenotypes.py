"""Tests of the phenotype table, the sample lists and the design matrix."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies import ROOT, write_table

from raremap.cohort.cohort import draw_training_mask
from raremap.cohort.covariates import build_design_matrix
from raremap.cohort.phenotypes import parse_phenotype_table
from raremap.cohort.sample_ids import SampleJoin, check_sample_join
from raremap.cohort.sample_lists import read_keep_list
from raremap.diagnostics import Diagnostics
from raremap.errors import InputError
from raremap.params import PhenotypeOptions
from raremap.steps.read_phenotypes import read_phenotypes


def write_phenotypes(path, columns):
    row_count = len(next(iter(columns.values())))
    default_columns = {"IID": [f"s{index:03}" for index in range(row_count)], "y": np.arange(row_count) % 2}
    write_table(pd.DataFrame(default_columns | columns), path)
    return path


@pytest.fixture
def parse_columns(tmp_path):
    def parse_columns(columns, trait="y", **options):
        path = write_phenotypes(tmp_path / "phenotypes.tsv", columns)
        return parse_phenotype_table([path], PhenotypeOptions(trait=trait, **options))

    return parse_columns


@pytest.mark.parametrize(
    ("raw_values", "expected_case_label", "options"),
    [
        (["0", "1", "NA", "1"], "1", {}),
        (["1", "2", "-9", "2"], "2", {}),
        (["0.0", "1.0", "-9.0", "1"], "1", {}),
        (["Control", "case", "", "CASE"], "case", {}),
        (["FALSE", "TRUE", ".", "TRUE"], "true", {}),
        (["normal", "AD", "-9", "ad"], "ad", {"case_label": "AD"}),
        (["2", "1", "NA", "1"], "1", {"case_label": "1"}),
    ],
)
def test_binary_trait_accepts_common_codings(raw_values, expected_case_label, options, parse_columns):
    trait = parse_columns({"y": raw_values}, **options).traits[0]
    np.testing.assert_array_equal(trait.values, [0, 1, np.nan, 1])
    assert trait.case_label == expected_case_label


@pytest.mark.parametrize(
    ("raw_values", "message"),
    [
        ([0, 1, 2, 1], "values 0, 1, 2.*trait_type"),
        ([3, 4, 3, 4], "case_label"),
        (["AD", "normal", "AD", "AD"], "case_label"),
        (["case", "control", "contrl", "case"], "'contrl'"),
        ([1, 1, "NA", 1], "does not vary"),
        ([1.5, 2.5, -9, 3], "has -9 in 1 of its rows.*missing_values"),
        ([-1.5, 2.5, 0.1, -999], "has -999 in 1 of its rows.*missing_values"),
        ([0, 1, 1, "l"], "row 4: 'l' is not a number"),
        ([0, 1] * 20 + [9], "row 41: '9' .*binary"),
    ],
)
def test_trait_with_ambiguous_coding_is_rejected(raw_values, message, parse_columns):
    with pytest.raises(InputError, match=message):
        parse_columns({"y": raw_values})


def test_quantitative_trait_keeps_its_values(parse_columns):
    assert parse_columns({"y": [0, 1, 2, 1]}, trait_type="quantitative").traits[0].values.tolist() == [0, 1, 2, 1]
    assert parse_columns({"y": [-12, -9, 3, 8]}).traits[0].values.tolist() == [-12, -9, 3, 8]


def test_covariate_terms_expand_to_indicators_powers_and_products(parse_columns):
    columns = {"age": [2, 3, 4, 5, 6, 7], "sex": ["F", "f.", "F", "M", "M", "NA"]}
    actual = parse_columns(columns, covariates="sex,age^2,age*sex").covariates
    expected = {"sex=M": [0, 0, 0, 1, 1, None], "age^2": [4, 9, 16, 25, 36, 49], "age*sex=M": [0, 0, 0, 5, 6, None]}
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected, dtype=float))


def test_numeric_covariate_with_typo_reports_its_row(parse_columns):
    with pytest.raises(InputError, match="column 'age', row 100: '7o' is not a number"):
        parse_columns({"age": [*range(99), "7o"]}, covariates="age")


def test_covariate_with_decimal_commas_is_not_parsed_as_categorical(parse_columns):
    actual = parse_columns({"dose": ["0,5", "1,5", "2,5"] * 20}, covariates="dose").covariates
    assert actual["dose"].tolist() == [0.5, 1.5, 2.5] * 20


def test_covariate_count_over_limit_is_rejected(parse_columns):
    with pytest.raises(InputError, match=r"501 covariates .*limit"):
        parse_columns({"y": [0, 1]}, covariates=[f"c{index}" for index in range(501)])


def test_parser_reports_all_errors_together(parse_columns):
    with pytest.raises(InputError) as error_info:
        parse_columns({"y": [0, 1, 2], "age": [1, 2, "x"]}, covariates="age,agge", trait="y,staus")
    assert len(str(error_info.value).splitlines()) == 4


def test_parsers_do_not_import_numba():
    script = "import sys, raremap.cohort.phenotypes, raremap.cohort.sample_lists; print('numba' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "bin", capture_output=True, text=True, check=True
    )
    assert result.stdout == "False\n"


def test_sample_ids_are_parsed_as_text(parse_columns):
    actual = parse_columns({"IID": ["007", "1e5", "NA", "a_b", "7"]}).sample_ids
    assert actual.tolist() == ["007", "1e5", "7", "NA", "a_b"]


def test_repeated_sample_id_is_rejected(parse_columns):
    with pytest.raises(InputError, match="more than once: 'a'"):
        parse_columns({"IID": ["a", "b", "a"]})


@pytest.mark.parametrize(
    ("file_ids", "cause"),
    [
        ([str(index) for index in range(1000)], "leading zeros"),
        ([f"fam_{index:03}" for index in range(1000)], "underscore"),
        ([f"{index:03}.0" for index in range(1000)], "decimals"),
        ([f"other{index}" for index in range(1000)], "another cohort"),
    ],
)
def test_unmatched_sample_ids_report_likely_cause(file_ids, cause, tmp_path):
    genotyped_ids = pd.Index([f"{index:03}" for index in range(1000)])
    join = SampleJoin(path=tmp_path, label="'keep'", file_ids=pd.Index(file_ids), genotyped_ids=genotyped_ids)
    with pytest.raises(InputError, match=f"genotypes have '000'.*{cause}"):
        check_sample_join(join, accepted=(), diagnostics=Diagnostics())


@pytest.mark.parametrize("text", ["a\n\nc\n", "f1\ta\r\nf2\tc\r\n", "#IID\tSEX\na\t1\nc\t2\n", '"x"\n"a"\n"c"\n'])
def test_keep_list_accepts_common_formats(text, tmp_path):
    path = tmp_path / "keep"
    path.write_text(text)
    assert set(read_keep_list(path)) - {"x"} == {"a", "c"}


def read_output_bytes(directory, columns, **options):
    directory.mkdir()
    path = write_phenotypes(directory / "phenotypes.tsv", columns)
    outputs = read_phenotypes(PhenotypeOptions(**options), phenotypes=[path], loco_files=[], output_directory=directory)
    return {output.meta.get("trait", output.name): output.path.read_bytes() for output in outputs}


def test_saved_phenotypes_are_independent_of_other_traits_and_columns(tmp_path):
    columns = {"age": [50, 61, 72, 43], "sex": ["M", "F", "F", "M"]}
    extra_columns = {"height": [1.7, "NA", 1.6, 1.8], "comment": ["a", "bb", "", "ccc"]}
    expected = read_output_bytes(tmp_path / "one", columns, trait="y", covariates="age")
    actual = read_output_bytes(tmp_path / "two", extra_columns | columns, trait="HEIGHT,y", covariates="age")
    assert list(actual) == ["samples", "height", "y"]
    assert actual["samples"] == expected["samples"]
    assert actual["y"] == expected["y"]


def test_saved_sample_lists_are_independent_of_covariates(tmp_path):
    columns = {"age": [50, "NA", 72, 43]}
    unadjusted = read_output_bytes(tmp_path / "unadjusted", columns, trait="y")
    adjusted = read_output_bytes(tmp_path / "adjusted", columns, trait="y", covariates="age")
    assert adjusted["samples"] == unadjusted["samples"]
    assert adjusted["y"] != unadjusted["y"]


def test_design_matrix_drops_and_names_collinear_covariates():
    age = np.random.default_rng(0).normal(70, 5, 50)
    male = np.arange(50) % 2
    covariates = pd.DataFrame(
        {"age": age, "age*male": age * male, "age*male^2": age * male**2, "male": male, "female": 1 - male, "site": 3}
    )
    design, dropped_names = build_design_matrix(covariates)
    assert dropped_names == ["age*male^2", "female", "site"]
    assert (design.min() == [1, 0, 0, 0]).all()
    assert (design.max() == 1).all()


def test_training_mask_holds_out_test_fraction_of_every_stratum():
    strata = np.random.default_rng(0).choice(4, 1003, p=[0.02, 0.08, 0.3, 0.6])
    is_training = draw_training_mask(strata, 0.2, seed=1)
    held_out_counts = np.bincount(strata, ~is_training)
    assert np.abs(held_out_counts - 0.2 * np.bincount(strata)).max() < 1
    assert (is_training != draw_training_mask(strata, 0.2, seed=2)).any()
