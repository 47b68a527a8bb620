"""ACAT-O (Liu et al. 2019): the Cauchy combination of the burden test, SKAT and ACAT-V."""

from raremap.association.components import get_component_table
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights
from raremap.numerics import log_p


def run_acat_o(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Combine the three tests under the Beta(1, 25) and the Beta(1, 1) weights, without annotations."""
    unannotated_log_p = get_component_table(statistics, weights)[:, :, 0]
    return {"acato": float(log_p.combine_cauchy(unannotated_log_p.ravel()))}
