"""ACAT-V (Liu et al. 2019): the Cauchy combination of single-variant tests, with the ultra-rare variants pooled."""

from raremap.association.components import Component, get_component_table
from raremap.association.scores import ScoreStatistics
from raremap.association.weights import VariantWeights


def run_acat_v(statistics: ScoreStatistics, weights: VariantWeights) -> dict[str, float]:
    """Run ACAT-V with the Cauchy weights `Beta(maf; 1, 25)^2 maf (1 - maf)`."""
    return {"acatv": get_component_table(statistics, weights)[Component.ACAT_V, 0, 0]}
