"""SKAT (Wu et al. 2011): `Q = sum_j (w[j] score[j])^2`, a mixture of chi-squares under the null."""

from raremap.association.components import Component, build_quadratic_forms, compute_skat_log_p, get_component_table
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights, compute_maf_weights


def run_skat(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Run SKAT under the Beta(1, 25) weights."""
    if statistics.calibration.is_robust:
        return {"skat": get_component_table(statistics, weights)[Component.SKAT, 0, 0]}
    # The asymptotic p-value is comparable with other programs', so large values are also computed in full precision.
    forms = build_quadratic_forms(statistics, compute_maf_weights(statistics.maf)[None])
    return {"skat": compute_skat_log_p(forms, high_precision=True)[0]}
