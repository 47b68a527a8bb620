"""Repeat section 2.3 of the gruyere paper: 500 genes with one trait each, drawn from the model and fitted jointly."""

import argparse
import tempfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import PAPER_SCALE, build_burdens, load_group, simulate_study
from scipy.optimize import brentq

from raremap.analysis import TraitType
from raremap.association.weights import compute_maf_weights
from raremap.gene_tests import Gene
from raremap.gruyere.fit import JointProblem

FITTED_GENE_COUNT = 500
SIMULATED_GENE_COUNT = 4 * FITTED_GENE_COUNT
MAX_EPOCHS = 2000
HERITABILITY_RANGE = (0.05, 0.3)
LOGISTIC_VARIANCE = np.pi**2 / 3
PAPER_CORRELATIONS = {"alpha": 0.81, "beta": 0.95, "gene effects": 0.98, "tau": 0.97}


class Distribution(StrEnum):
    """A distribution of true effects."""

    NORMAL = "normal"
    GAMMA = "gamma"
    STUDENT_T = "student_t"


@dataclass(frozen=True)
class Setting:
    """The distributions of the true parameters."""

    covariate_effect_distribution: Distribution
    gene_effect_distribution: Distribution
    tau_concentration: float
    """The parameter of the annotation weights' symmetric Dirichlet distribution."""


# The fit always has the priors of the first setting. A setting's index is part of its seed.
SETTINGS = {
    "the model's priors": Setting(Distribution.NORMAL, Distribution.NORMAL, 1.0),
    "gamma gene effects": Setting(Distribution.NORMAL, Distribution.GAMMA, 1.0),
    "heavy tails, sparse tau": Setting(Distribution.STUDENT_T, Distribution.STUDENT_T, 0.2),
}


def draw_effects(distribution: Distribution, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw standard normal values, gamma values of mean 1, or Student's t values of variance 1."""
    match distribution:
        case Distribution.NORMAL:
            return rng.normal(size=shape)
        case Distribution.GAMMA:
            return rng.gamma(2, 0.5, shape)
        case Distribution.STUDENT_T:
            return rng.standard_t(3, shape) / 3**0.5


def compute_variant_weights(gene: Gene, tau: np.ndarray) -> np.ndarray:
    """Return each variant's weight in the gene's burden."""
    return compute_maf_weights(gene.maf) * (gene.annotations @ tau)


def compute_variant_effects(genes: list[Gene], *, gene_effects: np.ndarray, tau: np.ndarray) -> np.ndarray:
    """Return the effects of all variants, concatenated in gene order."""
    return np.concatenate(
        [effect * compute_variant_weights(gene, tau) for gene, effect in zip(genes, gene_effects, strict=True)]
    )


def solve_effect_scale(*, genetic_variances: np.ndarray, other_variances: np.ndarray, heritability: float) -> float:
    """Return the factor on all gene effects with which the mean genetic fraction of the variance is `heritability`."""

    def compute_heritability_error(variance_scale: float) -> float:
        scaled_variances = variance_scale * genetic_variances
        return np.mean(scaled_variances / (scaled_variances + other_variances)) - heritability

    return brentq(compute_heritability_error, 0, 1e9) ** 0.5


def run_simulation(
    genes: list[Gene], covariates: np.ndarray, setting: Setting, rng: np.random.Generator
) -> dict[str, float]:
    """Draw a binary trait for each gene, fit the model, and return the estimates' correlations with the true values."""
    sample_count, covariate_count = covariates.shape
    heritability = rng.uniform(*HERITABILITY_RANGE)
    alpha = draw_effects(setting.covariate_effect_distribution, (len(genes), covariate_count), rng)
    gene_effects = draw_effects(setting.gene_effect_distribution, (len(genes),), rng)
    tau = rng.dirichlet(np.full(genes[0].annotations.shape[1], setting.tau_concentration))
    burdens = np.array([gene.genotypes @ compute_variant_weights(gene, tau) for gene in genes])
    covariate_terms = alpha @ covariates.T
    gene_effects *= solve_effect_scale(
        genetic_variances=gene_effects**2 * burdens.var(axis=1),
        other_variances=covariate_terms.var(axis=1) + LOGISTIC_VARIANCE,
        heritability=heritability,
    )
    is_case = rng.logistic(size=burdens.shape) < covariate_terms + gene_effects[:, None] * burdens

    problem = JointProblem(
        build_burdens(genes, fold_count=1),
        covariates=covariates,
        y=is_case.astype(float),
        is_training=np.ones(sample_count, bool),
        trait_type=TraitType.BINARY,
        device=torch.device("cpu"),
    )
    fit = problem.fit_model(seed=1, max_epochs=MAX_EPOCHS)
    true_beta = compute_variant_effects(genes, gene_effects=gene_effects, tau=tau)
    fitted_beta = compute_variant_effects(genes, gene_effects=fit.w, tau=fit.tau)
    return {
        "alpha": np.corrcoef(alpha.ravel(), fit.alpha.ravel())[0, 1],
        "beta": np.corrcoef(true_beta, fitted_beta)[0, 1],
        "gene effects": np.corrcoef(gene_effects, fit.w)[0, 1],
        "tau": np.corrcoef(tau, fit.tau)[0, 1],
        "heritability": heritability,
        "epochs": len(fit.losses),
        "converged": fit.has_converged,
    }


def main() -> None:
    """Print the mean and minimum correlations of each setting."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=5000, help="the number of samples; the paper trains on 17,102")
    parser.add_argument("--simulations", type=int, default=100, help="the number drawn from the model's priors")
    parser.add_argument("--mismatched", type=int, default=5, help="the number of simulations for each other setting")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        simulation_options = PAPER_SCALE | {"samples": arguments.samples, "genes": SIMULATED_GENE_COUNT}
        param_values = simulate_study(directory / "study", **simulation_options, causal_genes=0)
        group = load_group(param_values, directory / "scratch")
    covariates = group.cohort.covariates.to_numpy()
    rows = []
    for setting_index, (setting_name, setting) in enumerate(SETTINGS.items()):
        simulation_count = arguments.simulations if setting_index == 0 else arguments.mismatched
        for simulation_index in range(simulation_count):
            rng = np.random.default_rng([setting_index, simulation_index])
            gene_indices = rng.choice(len(group.genes), FITTED_GENE_COUNT, replace=False)
            genes = [group.genes[gene_index] for gene_index in gene_indices]
            rows.append({"setting": setting_name, **run_simulation(genes, covariates, setting, rng)})
    summary = pd.DataFrame(rows).groupby("setting", sort=False).agg(["mean", "min"])
    print(f"Pearson correlations with the true values. The paper's means: {PAPER_CORRELATIONS}")
    print(summary.T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
