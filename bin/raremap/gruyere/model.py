"""The gruyere model (Das et al. 2025) and its variational guide in Pyro, vectorised over genes.

    tau ~ Dirichlet(1)
    w_g ~ Normal(0, effect_scale)
    alpha_g ~ Normal(0, 1)
    link(E y) = X alpha_g + w_g B_g tau

`tau` holds the annotation weights. Gene g has the effect `w_g`, the covariate coefficients `alpha_g` and the annotation
burdens `B_g`.
"""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from raremap.gruyere.laplace import LaplaceApproximation
from raremap.gruyere.likelihood import JointData, compute_log_likelihood

# Keeps `tau` inside the support of the Dirichlet density.
_MIN_UNNORMALISED_WEIGHT = 1e-12


def sample_model(data: JointData, annotation_count: int) -> None:
    """Declare the priors and the likelihood to Pyro."""
    one = torch.ones((), dtype=torch.float64, device=data.covariates.device)
    effect_scale = pyro.param("log_effect_scale").exp()
    tau = pyro.sample("tau", dist.Dirichlet(one.expand(annotation_count)))
    with pyro.plate("genes", data.gene_count):
        w = pyro.sample("w", dist.Normal(0, effect_scale))
        alpha = pyro.sample("alpha", dist.Normal(0, one.expand(len(data.covariates))).to_event(1))
    pyro.factor("trait", compute_log_likelihood(data, tau, w, alpha))


def sample_guide(approximation: LaplaceApproximation) -> None:
    """Declare the guide to Pyro: a point mass for `tau`, and normal distributions for `w` and `alpha`.

    The normals are independent in the coordinates in which `approximation` is standard normal.
    """
    tau = pyro.sample("tau", dist.Delta(map_to_simplex(pyro.param("tau_root")), event_dim=1))
    w_mean, w_sd = approximation.compute_effect_posterior(tau, pyro.param("log_effect_scale").exp())
    with pyro.plate("genes", len(w_mean)):
        standard_w, w_log_density = _draw_standardised("w")
        w = pyro.sample("w", dist.Delta(w_mean + w_sd * standard_w, w_log_density - w_sd.log()))
        standard_alpha, alpha_log_density = _draw_standardised("alpha")
        null_alpha = approximation.alpha + _multiply_batched(standard_alpha, approximation.covariance_factor)
        alpha = null_alpha - w[:, None] * (approximation.burden_coefficients @ tau)
        log_jacobian = approximation.covariance_factor.diagonal(dim1=1, dim2=2).log()
        pyro.sample("alpha", dist.Delta(alpha, (alpha_log_density - log_jacobian).sum(dim=1), event_dim=1))


def summarise_posterior(approximation: LaplaceApproximation) -> dict[str, Tensor]:
    """Return `tau`, `effect_scale`, and the means and SDs of `w` and `alpha` at the guide's current parameters."""
    tau = map_to_simplex(pyro.param("tau_root"))
    effect_scale = pyro.param("log_effect_scale").exp()
    laplace_mean, laplace_sd = approximation.compute_effect_posterior(tau, effect_scale)
    w = laplace_mean + laplace_sd * pyro.param("w_loc")
    w_sd = laplace_sd * pyro.param("w_log_scale").exp()

    burden_coefficients = approximation.burden_coefficients @ tau
    null_alpha = approximation.alpha + _multiply_batched(pyro.param("alpha_loc"), approximation.covariance_factor)
    standard_alpha_variance = (2 * pyro.param("alpha_log_scale")).exp()
    null_alpha_variance = _multiply_batched(standard_alpha_variance, approximation.covariance_factor**2)
    alpha_variance = null_alpha_variance + (w_sd[:, None] * burden_coefficients) ** 2
    return {
        "tau": tau,
        "effect_scale": effect_scale,
        "w": w,
        "w_sd": w_sd,
        "alpha": null_alpha - w[:, None] * burden_coefficients,
        "alpha_sd": alpha_variance.sqrt(),
    }


def map_to_simplex(roots: Tensor) -> Tensor:
    """Return weights proportional to `roots**2` that sum to 1.

    Unlike a softmax, this attains a weight of 0 at a finite argument, so the weight can increase again.
    """
    squares = roots**2 + _MIN_UNNORMALISED_WEIGHT
    return squares / squares.sum()


def _multiply_batched(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Return `vectors[g] @ matrices[g]` for every gene g."""
    return torch.bmm(vectors[:, None], matrices)[:, 0]


def _draw_standardised(site_name: str) -> tuple[Tensor, Tensor]:
    """Return a reparameterised draw of a site in standardised coordinates, and its log density.

    Detaching the density's parameters removes a zero-mean noise term from the gradient (Roeder et al. 2017).
    """
    location = pyro.param(f"{site_name}_loc")
    scale = pyro.param(f"{site_name}_log_scale").exp()
    # The noise is drawn on the CPU, so that it does not depend on the device.
    noise = torch.randn(location.shape, dtype=location.dtype).to(location.device)
    draw = location + scale * noise
    return draw, dist.Normal(location.detach(), scale.detach()).log_prob(draw)
