"""Burden score tests: `z = w'score / sqrt(w' covariance w)` for variant weights w."""

from raremap.association.components import Component, get_component_table
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights, compute_burden_weights
from raremap.numerics import log_p


def run_burden_test(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Test the burden under the Beta(1, 25) weights."""
    return {"burden": get_component_table(statistics, weights)[Component.BURDEN, 0, 0]}


def run_gruyere_score_test(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Test gruyere's burden. Under robust calibration, this p-value is the lower bound of the likelihood ratio's."""
    burden_weights = compute_burden_weights(statistics.maf, annotations=weights.annotations, tau=weights.tau)
    return {"gruyere": float(log_p.from_z(statistics.compute_burden_z(burden_weights[None])[0]))}
