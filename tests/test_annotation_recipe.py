"""Scaling of raw columns into annotations, annotation specs, and saved weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import seeds, write_table

from raremap.annotations.background import read_background
from raremap.annotations.joining import AnnotationColumn
from raremap.annotations.scaling import Scaler
from raremap.annotations.spec import (
    RECIPE_PATH,
    Annotation,
    build_default_spec,
    filter_spec,
    normalise_column_name,
    read_spec,
    validate_spec,
)
from raremap.annotations.weights import build_scaling_table, read_weights
from raremap.association.staar import compute_percentile_ranks
from raremap.errors import InputError
from raremap.formats import results

LINEAR_VALUES = np.arange(41.0)


def create_scaler(columns, is_major_only=False, **fields):
    """Create the scaler of an annotation with all of `columns`, which maps signed column names to raw values."""

    def get_column(key):
        values = np.array(columns[key], float)
        return AnnotationColumn(values, np.broadcast_to(is_major_only, len(values)))

    forward_columns = [name for name in columns if not name.startswith("-")]
    reversed_columns = [name.removeprefix("-") for name in columns if name.startswith("-")]
    return Scaler(Annotation(columns=forward_columns, reversed=reversed_columns, **fields), get_column)


def scale_columns(columns, background=None, **fields):
    scaler = create_scaler(columns, **fields)
    scaling, _ = scaler.fit_scaling(background)
    return scaler.apply_scaling(scaling)


def scale_to_unit_range(values):
    return (values - values.min(axis=0)) / np.ptp(values, axis=0)


def draw_delta_scores(rng, variant_count):
    return pd.DataFrame(rng.normal([1, -3, 0], [1, 9, 0.1], (variant_count, 3)), columns=list("abc"))


def test_missing_value_is_median_and_major_only_value_is_zero():
    raw_values = LINEAR_VALUES.copy()
    raw_values[[3, 40]] = np.nan
    actual = scale_columns({"x": raw_values}, is_major_only=LINEAR_VALUES == 40)
    assert actual[[0, 3, 39, 40]].tolist() == [0, 20 / 39, 1, 0]


def test_missingness_limit_applies_after_zero_imputation():
    sparse_values = np.where(LINEAR_VALUES < 30, np.nan, 0.5)
    scaling, drop_reasons = create_scaler({"gerp": sparse_values, "zeros": np.zeros(41)}).fit_scaling(None)
    assert scaling is None
    assert drop_reasons == {"gerp": "missing for 73% of variants", "zeros": "constant"}
    assert scale_columns({"splice": sparse_values}, absent="zero").tolist() == [0] * 30 + [1] * 11


def test_default_spec_imputes_zero_for_splice_and_lof_columns():
    spec = build_default_spec(["SpliceAI", "LoF", "phyloF", "GERP"])
    actual = {name: annotation.absent for name, annotation in spec.items()}
    assert actual == {"SpliceAI": "zero", "LoF": "zero", "phyloF": "median", "GERP": "median"}


def test_default_spec_reverses_sift():
    assert build_default_spec(["SIFT_score"])["SIFT_score"].reversed == ("sift_score",)


def test_missing_reversed_score_gets_minimum():
    assert scale_columns({"-sift": [-0.0, -0.25, -1, np.nan]}, absent="zero").tolist() == [1, 0.75, 0, 0]


def test_maximum_is_computed_before_scaling():
    actual = scale_columns({"a": [0.8, 0, np.nan], "b": [0, 0.2, np.nan]}, combine="max", absent="zero")
    assert actual.tolist() == [1, 0.25, 0]


def test_zero_frequency_counts_as_half_of_lowest_frequency():
    actual = scale_columns({"af": [0.04, 0.02, 0.01, 0, np.nan]}, frequency=True, absent="zero")
    assert actual == pytest.approx([0, 1 / 3, 2 / 3, 1, 1])


@given(seeds, st.integers(2, 6))
def test_nmf_matches_leading_singular_vector(seed, column_count):
    rng = np.random.default_rng(seed)
    common_factor = rng.gamma(1, size=(200, 1))
    noise = rng.normal(size=(200, column_count))
    raw_values = (common_factor + noise) * rng.uniform(0.1, 50, column_count)
    left_vectors, _, _ = np.linalg.svd(scale_to_unit_range(raw_values), full_matrices=False)
    expected = scale_to_unit_range(np.abs(left_vectors[:, 0]))
    actual = scale_columns({f"c{index}": raw_values[:, index] for index in range(column_count)})
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("background_format", ["scores", "moments"])
def test_delta_scores_are_z_normalised_against_background(background_format, tmp_path):
    rng = np.random.default_rng(0)
    deltas = draw_delta_scores(rng, 50)
    background_deltas = draw_delta_scores(rng, 900)
    means = background_deltas.mean()
    standard_deviations = background_deltas.std(ddof=0)
    moments = pd.DataFrame({"assay": list("ABC"), "mean": means, "sd": standard_deviations})
    path = tmp_path / "background"
    write_table(moments if background_format == "moments" else background_deltas, path)
    background = read_background(path, set("abc"))

    z_scores = (deltas - means) / standard_deviations
    cases = [
        (dict(deltas), "absolute_max", z_scores.max(axis=1)),
        (dict(deltas), "absolute_min", z_scores.min(axis=1)),
        ({"b": deltas["b"]}, "absolute_max", z_scores["b"]),
    ]
    for columns, combine, combined_z_scores in cases:
        expected = scale_to_unit_range(combined_z_scores.abs().to_numpy())
        assert scale_columns(columns, background, combine=combine) == pytest.approx(expected)
    with pytest.raises(InputError, match="no assay 'd'"):
        scale_columns({"d": LINEAR_VALUES}, background, combine="absolute_max")


def test_saved_scaling_reproduces_values_in_other_cohort(tmp_path):
    rng = np.random.default_rng(1)
    columns = {"-a": rng.normal(size=300), "b": rng.normal(size=300)}
    scaler = create_scaler(columns)
    scaling, _ = scaler.fit_scaling(None)
    path = tmp_path / "weights"
    results.write_table(build_scaling_table({"x": scaling}).assign(weight=1), path)

    user_weights = read_weights(path, {"x": Annotation(columns="b", reversed="a")}, trait="y", group="g")
    other_cohort_columns = {name: np.append(values[:9], 99) for name, values in columns.items()}
    actual = create_scaler(other_cohort_columns).apply_scaling(user_weights.scalings["x"])
    assert actual.tolist() == [*scaler.apply_scaling(scaling)[:9], 1]
    with pytest.raises(InputError, match="learned from '-a'"):
        read_weights(path, {"x": Annotation(columns="a,b")}, trait="y", group="g")


def test_percentile_rank_is_fraction_of_strictly_smaller_values():
    actual = compute_percentile_ranks(np.array([[1, 0.5], [1, 0], [1, 0.5], [1, 1]]))
    assert actual.tolist() == [[1, 0.25], [1, 0], [1, 0.25], [1, 0.75]]


def test_recipe_matches_normalised_column_names():
    columns = [
        "phyloP46way_primate",
        "phyloP46way_primate_rankscore",
        "H1_hESC_fitCons_score",
        "SpliceAI_pred_DP_AG",
        "SpliceAI_pred_DS_AG",
        "LoF",
        "LoF_flags",
    ]
    spec = filter_spec(read_spec(RECIPE_PATH), [normalise_column_name(column) for column in columns])
    assert {name: annotation.signed_columns for name, annotation in spec.items()} == {
        "splicing": ["spliceai_pred_ds_ag"],
        "lof": ["lof"],
        "conservation": ["h1_hesc_fitcons_score", "phylop46way_primate"],
    }
    assert spec["lof"].is_applicable("exons", coding=True)
    assert not spec["lof"].is_applicable("microglia", coding=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x: [CAD]", "no file has a column 'CAD'. Did you mean 'CADD'"),
        ("x: {columns: CADD, groups: [microgila]}", "no group 'microgila'. Did you mean 'microglia'"),
        ("x: {colums: CADD}", "in annotation 'x', .*Did you mean 'columns'"),
    ],
)
def test_spec_with_misspelt_name(text, message, tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        validate_spec(path, columns=["CADD"], groups=["microglia"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cadd\t1", "needs a row 'intercept'"),
        ("intercept\t1\nCAD\t1", "no annotation 'CAD'. Did you mean 'cadd'"),
        ("intercept\t-1", "row 1: '-1' is not a weight"),
        ("intercept\t1\nintercept\t1", "more than once"),
    ],
)
def test_invalid_weights(rows, message, tmp_path):
    path = tmp_path / "weights"
    path.write_text(f"annotation\tweight\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_weights(path, build_default_spec(["cadd"]), trait="y", group="g")
