"""The vectorised joint model against exact posteriors and a per-gene implementation on dense genotypes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from random_data import draw_cohort, draw_gene
from scipy import stats
from sklearn.linear_model import LogisticRegression

from raremap.analysis import TraitType
from raremap.errors import InputError
from raremap.gruyere import cross_fit
from raremap.gruyere.burdens import Burdens, compute_annotation_burdens
from raremap.gruyere.fit import JointProblem
from raremap.gruyere.model import sample_model
from raremap.gruyere.performance import compute_auroc

SAMPLE_COUNT = 600
COVARIATE_COUNT = 4
ANNOTATION_COUNT = 4
GENES_PER_FOLD = 3
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def build_burdens(genes):
    gene_burdens = [compute_annotation_burdens(gene.genotypes, gene.maf, gene.annotations) for gene in genes]
    carrier_counts = [len(sample_indices) for sample_indices, _ in gene_burdens]
    table = pd.DataFrame({"fold": np.arange(len(genes)) // GENES_PER_FOLD, "carriers": carrier_counts})
    return Burdens.from_gene_burdens(table, gene_burdens, ANNOTATION_COUNT)


def build_problem(genes, covariates, y, trait_type, device="cpu"):
    return JointProblem(
        build_burdens(genes),
        covariates=covariates,
        y=y,
        is_training=np.ones(SAMPLE_COUNT, bool),
        trait_type=trait_type,
        device=torch.device(device),
    )


def compute_burden(gene, tau):
    return gene.genotypes @ replace(gene, tau=tau).burden_weights


def add_carrier_cases(rng, y, gene):
    is_carrier = gene.genotypes.sum(axis=1) > 0
    return np.where(is_carrier & (rng.random(SAMPLE_COUNT) < 0.5), 1.0, y)


def get_posterior(fit, gene_index):
    mean = np.append(fit.alpha[gene_index], fit.w[gene_index])
    sd = np.append(fit.alpha_sd[gene_index], fit.w_sd[gene_index])
    return mean, sd


def run_cross_fit(device):
    rng = np.random.default_rng(3)
    covariates, y = draw_cohort(rng)
    genes = [draw_gene(rng) for _ in range(12)]
    return cross_fit.cross_fit_weights(
        build_burdens(genes),
        covariates=covariates,
        y=add_carrier_cases(rng, y, genes[0]),
        is_training=np.ones(SAMPLE_COUNT, bool),
        trait_type=TraitType.BINARY,
        fold_count=4,
        seed=1,
        max_epochs=2000,
        device=device,
        thread_count=2,
    )


def sample_reference_model(genes, covariates, y, residual_variance, effect_scale):
    tau = pyro.sample("tau", dist.Dirichlet(torch.ones(ANNOTATION_COUNT, dtype=torch.float64)))
    alpha_prior = dist.Normal(0, torch.ones(COVARIATE_COUNT, dtype=torch.float64)).to_event(1)
    for gene_index, gene in enumerate(genes):
        w = pyro.sample(f"w{gene_index}", dist.Normal(0, effect_scale))
        alpha = pyro.sample(f"alpha{gene_index}", alpha_prior)
        maf_weights = torch.tensor(stats.beta.pdf(gene.maf, 1, 25))
        beta = w * maf_weights * (torch.tensor(gene.annotations) @ tau)
        predictor = torch.tensor(covariates) @ alpha + torch.tensor(gene.genotypes.toarray()) @ beta
        if residual_variance is None:
            trait_distribution = dist.Bernoulli(logits=predictor)
        else:
            trait_distribution = dist.Normal(predictor, residual_variance**0.5)
        pyro.sample(f"y{gene_index}", trait_distribution.to_event(1), obs=torch.tensor(y))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("trait_type", [TraitType.BINARY, TraitType.QUANTITATIVE])
@pytest.mark.parametrize("seed", range(3))
def test_log_density_and_gradients_match_per_gene_model(seed, trait_type, device):
    rng = np.random.default_rng(seed)
    gene_count = 7
    is_binary = trait_type == TraitType.BINARY
    covariates, y = draw_cohort(rng, binary=is_binary)
    genes = [draw_gene(rng, variant_count=5 + 3 * gene_index) for gene_index in range(gene_count)]
    data = build_problem(genes, covariates, y, trait_type, device).data
    tau = torch.tensor(rng.dirichlet(np.ones(ANNOTATION_COUNT)), requires_grad=True)
    w = torch.tensor(rng.normal(0, 0.1, gene_count), requires_grad=True)
    alpha = torch.tensor(rng.normal(0, 0.5, (gene_count, COVARIATE_COUNT)), requires_grad=True)
    log_effect_scale = torch.tensor(rng.normal(), dtype=torch.float64, requires_grad=True)

    model = pyro.condition(sample_model, {"tau": tau.to(device), "w": w.to(device), "alpha": alpha.to(device)})
    model = pyro.poutine.substitute(model, {"log_effect_scale": log_effect_scale.to(device)})
    actual = pyro.poutine.trace(model).get_trace(data, ANNOTATION_COUNT).log_prob_sum().cpu()

    reference_sites = {"tau": tau}
    for gene_index in range(gene_count):
        reference_sites[f"w{gene_index}"] = w[gene_index]
        reference_sites[f"alpha{gene_index}"] = alpha[gene_index]
    reference_model = pyro.poutine.trace(pyro.condition(sample_reference_model, reference_sites))
    residual_variance = None if is_binary else data.likelihood.residual_variance
    expected = reference_model.get_trace(genes, covariates, y, residual_variance, log_effect_scale.exp()).log_prob_sum()

    assert actual.item() == pytest.approx(expected.item(), rel=1e-6)
    parameters = [tau, w, alpha, log_effect_scale]
    actual_gradients = torch.autograd.grad(actual, parameters)
    expected_gradients = torch.autograd.grad(expected, parameters)
    for actual_gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        assert actual_gradient.numpy() == pytest.approx(expected_gradient.numpy(), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_linear_fit_matches_exact_posterior_and_evidence(device):
    rng = np.random.default_rng(5)
    covariates, y = draw_cohort(rng, binary=False)
    genes = [draw_gene(rng) for _ in range(6)]
    y = y + 0.05 * genes[0].genotypes @ genes[0].burden_weights
    problem = build_problem(genes, covariates, y, TraitType.QUANTITATIVE, device)
    residual_variance = problem.data.likelihood.residual_variance

    fit = problem.fit_model(seed=1, max_epochs=1000)

    assert fit.has_converged
    # The density of Dirichlet(1, 1, 1, 1) is 6.
    expected_log_evidence = np.log(6)
    prior_variances = np.append(np.ones(COVARIATE_COUNT), fit.effect_scale**2)
    for gene_index, gene in enumerate(genes):
        design = np.column_stack([covariates, compute_burden(gene, fit.tau)])
        covariance = np.linalg.inv(design.T @ design / residual_variance + np.diag(1 / prior_variances))
        expected_mean = covariance @ design.T @ y / residual_variance
        expected_sd = np.sqrt(covariance.diagonal())
        actual_mean, actual_sd = get_posterior(fit, gene_index)
        assert np.abs((actual_mean - expected_mean) / expected_sd).max() < 0.02
        assert actual_sd == pytest.approx(expected_sd, rel=0.02)
        marginal_covariance = design * prior_variances @ design.T + residual_variance * np.eye(SAMPLE_COUNT)
        expected_log_evidence += stats.multivariate_normal.logpdf(y, cov=marginal_covariance)
    assert -fit.losses[-1] == pytest.approx(expected_log_evidence, abs=0.05)


def test_logistic_fit_matches_importance_sampling():
    rng = np.random.default_rng(6)
    covariates, y = draw_cohort(rng)
    genes = [draw_gene(rng) for _ in range(4)]
    y = add_carrier_cases(rng, y, genes[0])

    fit = build_problem(genes, covariates, y, TraitType.BINARY).fit_model(seed=1, max_epochs=1000)
    actual_mean, actual_sd = get_posterior(fit, 0)

    design = np.column_stack([covariates, compute_burden(genes[0], fit.tau)])
    prior_sd = np.append(np.ones(COVARIATE_COUNT), fit.effect_scale)
    proposal = stats.multivariate_normal(actual_mean, np.linalg.inv(0.12 * design.T @ design + np.diag(prior_sd**-2)))
    draws = proposal.rvs(20_000, random_state=0)
    log_likelihoods = -np.logaddexp(0, (1 - 2 * y) * (draws @ design.T)).sum(axis=1)
    log_priors = -((draws / prior_sd) ** 2).sum(axis=1) / 2
    log_weights = log_likelihoods + log_priors - proposal.logpdf(draws)
    weights = np.exp(log_weights - log_weights.max())
    expected_mean = np.average(draws, axis=0, weights=weights)
    expected_sd = np.average((draws - expected_mean) ** 2, axis=0, weights=weights) ** 0.5
    assert np.abs((actual_mean - expected_mean) / expected_sd).max() < 0.15
    assert actual_sd == pytest.approx(expected_sd, rel=0.1)


def test_fit_with_one_trait_per_gene_matches_separate_regressions():
    rng = np.random.default_rng(9)
    gene_count = 4
    covariates, _ = draw_cohort(rng)
    genes = [draw_gene(rng) for _ in range(gene_count)]
    tau = np.full(ANNOTATION_COUNT, 1 / ANNOTATION_COUNT)
    burdens = np.array([compute_burden(gene, tau) for gene in genes])
    noise = rng.logistic(size=(gene_count, SAMPLE_COUNT))
    alpha = rng.normal(size=(gene_count, COVARIATE_COUNT))
    w = rng.normal(0, 0.05, (gene_count, 1))
    traits = (noise < alpha @ covariates.T + w * burdens).astype(float)

    fit = build_problem(genes, covariates, traits, TraitType.BINARY).fit_model(seed=1, max_epochs=1000, fixed_tau=tau)

    for gene_index, y in enumerate(traits):
        design = np.column_stack([covariates, burdens[gene_index] * fit.effect_scale])
        expected_mode = LogisticRegression(alpha=1, fit_intercept=False, tol=1e-8).fit(design, y).coef_[0]
        expected_mode[-1] *= fit.effect_scale
        actual_mean, actual_sd = get_posterior(fit, gene_index)
        assert np.abs((actual_mean - expected_mode) / actual_sd).max() < 0.3


def test_held_out_fit_is_independent_of_held_out_genes():
    rng = np.random.default_rng(7)
    covariates, y = draw_cohort(rng)
    genes = [draw_gene(rng) for _ in range(12)]
    first_problem = build_problem(genes[:3] + genes[6:], covariates, y, TraitType.BINARY)
    second_problem = build_problem(genes[3:6] + genes[6:], covariates, y, TraitType.BINARY)

    def fit_tau(problem, held_out_fold):
        return problem.fit_model(seed=1, max_epochs=500, held_out_fold=held_out_fold).tau.tolist()

    assert fit_tau(first_problem, held_out_fold=0) == fit_tau(second_problem, held_out_fold=0)
    assert fit_tau(first_problem, held_out_fold=None) != fit_tau(second_problem, held_out_fold=None)


@needs_gpu
def test_gpu_fit_matches_cpu_fit():
    expected = run_cross_fit("cpu").full_fit
    actual = run_cross_fit("cuda").full_fit
    assert actual.tau == pytest.approx(expected.tau, abs=1e-5)
    assert np.abs((actual.w - expected.w) / expected.w_sd).max() < 1e-3


@pytest.fixture
def out_of_memory_gpu(monkeypatch):
    def select_device(name):
        return torch.device("cpu" if name == "cpu" else "cuda")

    def create_problem(burdens, *, device, **arguments):
        if device.type == "cuda":
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return JointProblem(burdens, device=device, **arguments)

    monkeypatch.setattr(cross_fit, "select_device", select_device)
    monkeypatch.setattr(cross_fit, "JointProblem", create_problem)


@pytest.mark.usefixtures("out_of_memory_gpu")
def test_gpu_failure_with_device_auto_retries_on_cpu():
    expected = run_cross_fit("cpu")
    actual = run_cross_fit("auto")
    assert expected.gpu_failure is None
    assert actual.gpu_failure == "CUDA out of memory"
    assert actual.full_fit.losses == expected.full_fit.losses


@pytest.mark.usefixtures("out_of_memory_gpu")
def test_gpu_failure_with_device_cuda_raises_input_error():
    with pytest.raises(InputError, match=r"on the GPU \(CUDA out of memory\)"):
        run_cross_fit("cuda")


def test_auroc_counts_tied_pairs_as_half():
    rng = np.random.default_rng(8)
    y = rng.integers(0, 2, 300)
    prediction = rng.integers(0, 9, 300) + y
    differences = prediction[y == 1, None] - prediction[y == 0]
    expected = np.mean(differences > 0) + np.mean(differences == 0) / 2
    assert compute_auroc(y, prediction) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("status", [0.0, 1.0])
def test_auroc_of_single_class_is_nan(status):
    assert np.isnan(compute_auroc(np.full(5, status), np.arange(5)))
