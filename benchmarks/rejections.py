"""Rejection rates of null gene tests, for the calibration and confounding benchmarks."""

from collections.abc import Sequence

import pandas as pd


def format_rejection_ratios(results: pd.DataFrame, levels: Sequence[float]) -> dict[str, str]:
    """Return each test's ratio of observed to expected rejections at each of `levels`, with its standard error.

    `results` has the columns of `genes.tsv`. Genes that share variants are correlated, so the standard error comes from
    the variance between traits. Columns that exist only for selected genes are omitted.
    """
    summary = {}
    for column in results.filter(regex="^p_(?!without|conditional)").dropna(axis="columns", how="all"):
        ratio_texts = []
        for level in levels:
            rejection_counts = (results[column] < level).groupby(results["trait"]).sum()
            expected_count = level * results[column].count()
            ratio = rejection_counts.sum() / expected_count
            standard_error = rejection_counts.std() * len(rejection_counts) ** 0.5 / expected_count
            ratio_texts.append(f"{ratio:.2f} ({standard_error:.2f})")
        summary[column.removeprefix("p_")] = " / ".join(ratio_texts)
    return summary
