"""The significance threshold of the gene tests."""

import numpy as np
import pandas as pd

from raremap.analysis import FAMILY_WISE_ERROR_RATE


def get_correction_scope(correction: str) -> list[str]:
    """Return the columns that identify one family of tests, for Bonferroni's threshold and for the q-values."""
    return ["trait", "group"] if correction == "group" else ["trait"]


def compute_thresholds(results: pd.DataFrame, *, correction: str, p_threshold: float | None) -> pd.Series:
    """Return the p-value below which each row is significant: `p_threshold` if it is set, or else Bonferroni's.

    `results` has the columns `trait group log_p_omnibus`, and every tested gene of its traits. `correction` is `trait`
    or `group`.
    """
    test_counts = results.groupby(get_correction_scope(correction))["log_p_omnibus"].transform("count").clip(lower=1)
    return pd.Series(np.full(len(results), p_threshold or FAMILY_WISE_ERROR_RATE / test_counts), results.index)
