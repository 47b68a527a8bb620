"""Tests of the masking and the detection of missing-value codes."""

import numpy as np
import pandas as pd
import pytest

from raremap.errors import InputError
from raremap.formats.missing_codes import (
    find_missing_codes,
    mask_missing_numbers,
    mask_missing_text,
    validate_no_missing_codes,
)

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "age": lambda rng, size: rng.integers(40, 71, size),
    "old_age": lambda rng, size: np.round(rng.normal(80, 8, size)),
    "count": lambda rng, size: rng.poisson(2, size),
    "binary": lambda rng, size: rng.integers(0, 2, size),
    "answer_scale": lambda rng, size: rng.integers(1, 5, size),
    "signed_scale": lambda rng, size: rng.integers(-3, 4, size),
    "contrast": lambda rng, size: rng.choice([-1, 1], size),
    "change": lambda rng, size: np.round(rng.normal(0, 4, size)),
    "thin_negative_tail": lambda rng, size: np.round(rng.normal(30, 10, size)),
    "lognormal": lambda rng, size: np.round(rng.lognormal(4.8, 0.6, size)),
    "capped": lambda rng, size: np.minimum(np.round(rng.exponential(40, size)), 99),
    "student": lambda rng, size: np.round(rng.standard_t(3, size), 1),
    "probability": lambda rng, size: rng.random(size),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_values_within_distribution_are_not_codes(distribution):
    rng = np.random.default_rng(0)
    for size in [200, 2000, 20_000] * 10:
        assert find_missing_codes(DISTRIBUTIONS[distribution](rng, size).astype(float)) == []


@pytest.mark.parametrize(
    ("distribution", "codes", "code_count"),
    [
        ("normal", [999], 1),
        ("normal", [-9], 1),
        ("normal", [-888, 9999], 20),
        ("age", [-3, -1], 5),
        ("age", [99], 20),
        ("count", [-1], 20),
        ("count", [-3, -1], 20),
        ("count", [997, 998, 999], 3),
        ("binary", [9], 1),
        ("binary", [-7, -3, -1], 20),
        ("answer_scale", [9], 20),
        ("lognormal", [999], 60),
        ("lognormal", [-1], 20),
        ("probability", [-1], 1500),
        ("probability", [999.9], 2),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_codes_outside_distribution_are_found(distribution, codes, code_count, dtype):
    values = DISTRIBUTIONS[distribution](np.random.default_rng(1), 2000)
    values = np.concatenate([values, np.repeat(codes, code_count), [np.nan]]).astype(dtype)
    assert find_missing_codes(values) == pytest.approx(codes)
    assert find_missing_codes(mask_missing_numbers(values, [str(code) for code in codes])) == []


def test_error_names_codes_and_parameter(tmp_path):
    with pytest.raises(InputError, match=r"'age'.*Add -3,999 to the parameter 'missing_values'"):
        validate_no_missing_codes(tmp_path, "age", np.array([*range(40, 70), 999, -3], float))


def test_declared_codes_match_as_text_and_as_numbers():
    column = pd.Series(["999", "999.0", "999,0", "9990", "Refused", "-1", "1", ""])
    actual = mask_missing_text(column, ["999", "refused", "-1.0"])
    assert actual.tolist() == ["", "", "", "9990", "", "", "1", ""]
