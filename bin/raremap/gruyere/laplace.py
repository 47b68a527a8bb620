"""The second-order expansion of every gene's log posterior, which centres and scales the variational guide."""

import functools
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from raremap.gruyere.likelihood import JointData, LikelihoodTerms, TorchLikelihood

# An expansion at the null fit is inaccurate for an effect that changes some carrier's log odds by more than this.
_STRONG_EFFECT_LOG_ODDS = 2.0
# This prior precision keeps a strong gene's mode finite. A very rare allele adds 25 to a burden, so it corresponds to
# an SD of 5 in log odds.
_EFFECT_PRIOR_PRECISION = 25.0
_MAX_NEWTON_STEPS = 50
# On the squared Newton decrement.
_CONVERGENCE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class LaplaceApproximation:
    """A quadratic log posterior for every gene. All tensors are in double precision, and indexed first by gene."""

    alpha: Tensor
    """The mode of the covariate coefficients at no gene effect, of shape (gene_count, covariate_count)."""
    covariance_factor: Tensor
    """Shape (gene_count, covariate_count, covariate_count). For a standard normal `u`, `alpha + u @ covariance_factor`
    has the posterior covariance at no gene effect."""
    score: Tensor
    """The annotation burdens' scores, of shape (gene_count, annotation_count)."""
    information: Tensor
    """Their information given the covariates, of shape (gene_count, annotation_count, annotation_count)."""
    burden_coefficients: Tensor
    """The burdens' regression on the covariates, of shape (gene_count, covariate_count, annotation_count)."""

    @classmethod
    def from_genes(cls, genes: list[Self]) -> Self:
        """Stack approximations of single genes, whose tensors have no gene axis."""
        return cls(*(torch.stack([getattr(gene, field.name) for gene in genes]) for field in fields(cls)))

    def select_genes(self, gene_mask: Tensor) -> Self:
        """Return the approximation of the genes where `gene_mask` is true."""
        return type(self)(*(getattr(self, field.name)[gene_mask] for field in fields(self)))

    def compute_effect_posterior(self, tau: Tensor, effect_scale: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and SD of every `w_g`, under the prior Normal(0, `effect_scale`)."""
        precision = self.information @ tau @ tau + effect_scale**-2
        return self.score @ tau / precision, precision.rsqrt()

    def compute_log_evidence(self, tau: Tensor, effect_scale: Tensor) -> Tensor:
        """Return the log likelihood with `w` and `alpha` integrated out, up to a constant."""
        mean, sd = self.compute_effect_posterior(tau, effect_scale)
        return ((mean / sd) ** 2 / 2 + (sd / effect_scale).log()).sum()


@dataclass(frozen=True)
class _PosteriorMode:
    """One regression's coefficients at the mode, with the negated Hessian and the likelihood terms there."""

    coefficients: Tensor
    hessian: Tensor
    terms: LikelihoodTerms


def compute_laplace_approximation(data: JointData) -> LaplaceApproximation:
    """Expand every gene's log posterior at the null fit or, if its effect is strong, at the mode for all its burdens.

    The result for one gene does not depend on any other gene.
    """
    covariates = data.covariates.double()
    covariate_count = len(covariates)

    # Blocks with a common trait hold the same tensor, so its null model is fitted once.
    @functools.cache
    def find_null_modes(traits: Tensor) -> list[_PosteriorMode]:
        start = covariates.new_zeros(covariate_count)
        prior_precision = covariates.new_ones(covariate_count)
        return [
            _find_mode(data.likelihood, design=covariates, y=y, start=start, prior_precision=prior_precision)
            for y in traits
        ]

    def expand_block(burden_block: Tensor, traits: Tensor) -> list[LaplaceApproximation]:
        null_modes = find_null_modes(traits)
        genes = []
        for gene_index, burdens in enumerate(burden_block.double()):
            trait_index = gene_index % len(traits)
            null_mode = null_modes[trait_index]
            genes.append(
                _expand_gene(data.likelihood, null_mode, covariates=covariates, burdens=burdens, y=traits[trait_index])
            )
        return genes

    blocks = data.map_blocks(expand_block, data.burden_blocks, data.trait_blocks)
    return LaplaceApproximation.from_genes([gene for block in blocks for gene in block])


def _expand_gene(
    likelihood: TorchLikelihood, null_mode: _PosteriorMode, *, covariates: Tensor, burdens: Tensor, y: Tensor
) -> LaplaceApproximation:
    """Expand one gene's log posterior. `burdens` has shape (annotation_count, sample_count)."""
    covariate_count = len(covariates)
    zero_effects = covariates.new_zeros(len(burdens))
    approximation = _expand_at_mode(null_mode, covariates=covariates, burdens=burdens, effects=zero_effects)
    if likelihood.is_quadratic or not _has_strong_effect(approximation, burdens):
        return approximation
    gene_mode = _find_mode(
        likelihood,
        design=torch.cat([covariates, burdens]),
        y=y,
        start=torch.cat([null_mode.coefficients, zero_effects]),
        prior_precision=torch.cat([covariates.new_ones(covariate_count), zero_effects + _EFFECT_PRIOR_PRECISION]),
    )
    effects = gene_mode.coefficients[covariate_count:]
    return _expand_at_mode(gene_mode, covariates=covariates, burdens=burdens, effects=effects)


def _has_strong_effect(gene: LaplaceApproximation, burdens: Tensor) -> bool:
    """Return whether one Newton step for the summed burdens changes some log odds by `_STRONG_EFFECT_LOG_ODDS`."""
    max_burden = burdens.sum(dim=0).max()
    return bool(gene.score.sum().abs() * max_burden > _STRONG_EFFECT_LOG_ODDS * gene.information.sum())


def _find_mode(
    likelihood: TorchLikelihood, *, design: Tensor, y: Tensor, start: Tensor, prior_precision: Tensor
) -> _PosteriorMode:
    """Maximise a regression's log posterior under independent normal priors, by Newton's method with step halving.

    `design` has shape (coefficient_count, sample_count).
    """

    def compute_penalised_terms(coefficients: Tensor) -> LikelihoodTerms:
        penalty = prior_precision @ coefficients**2 / 2
        terms = likelihood.compute_terms(y, coefficients @ design)
        return replace(terms, log_likelihood=terms.log_likelihood - penalty)

    coefficients = start
    terms = compute_penalised_terms(start)
    for _ in range(_MAX_NEWTON_STEPS):
        hessian = (design * terms.hessian_weights) @ design.T + prior_precision.diag()
        gradient = design @ terms.gradient - prior_precision * coefficients
        step = torch.linalg.solve(hessian, gradient)
        if step @ gradient < _CONVERGENCE_TOLERANCE:
            break
        trial_terms = compute_penalised_terms(coefficients + step)
        while trial_terms.log_likelihood < terms.log_likelihood:
            step /= 2
            trial_terms = compute_penalised_terms(coefficients + step)
        coefficients = coefficients + step
        terms = trial_terms
    return _PosteriorMode(coefficients, hessian, terms)


def _expand_at_mode(
    mode: _PosteriorMode, *, covariates: Tensor, burdens: Tensor, effects: Tensor
) -> LaplaceApproximation:
    """Expand one gene's log posterior at `mode`, where its burdens have `effects`, and recentre it at zero effects."""
    covariate_count = len(covariates)
    covariate_hessian = mode.hessian[:covariate_count, :covariate_count]
    covariance_factor = torch.linalg.cholesky(covariate_hessian).inverse()
    weighted_burdens = burdens * mode.terms.hessian_weights
    cross_information = weighted_burdens @ covariates.T
    burden_coefficients = covariance_factor.T @ (covariance_factor @ cross_information.T)
    information = weighted_burdens @ burdens.T - cross_information @ burden_coefficients
    return LaplaceApproximation(
        alpha=mode.coefficients[:covariate_count] + burden_coefficients @ effects,
        covariance_factor=covariance_factor,
        score=burdens @ mode.terms.gradient + information @ effects,
        information=information,
        burden_coefficients=burden_coefficients,
    )
