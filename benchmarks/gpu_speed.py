"""Time the joint fit and Enformer on a GPU, against the CPU and against the GPU's peak rates."""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fit_speed import FOLD_COUNT, measure_epoch_seconds, simulate_fit_group
from harness import build_burdens, measure_seconds
from threadpoolctl import threadpool_limits

from raremap.cohort.cohort import Cohort
from raremap.gruyere.burdens import Burdens
from raremap.gruyere.cross_fit import CrossFitResult, cross_fit_weights
from raremap.gruyere.fit import JointFit, JointProblem
from raremap.gruyere.likelihood import compute_log_likelihood
from raremap.numerics.device import select_device
from raremap.params import FitOptions, parse_options
from raremap.prediction.sequences import SEQUENCE_LENGTH, ReferenceGenome
from raremap.workflow.pool import count_available_cpus

GPU_DEVICE = "cuda"
CALLS_PER_SYNCHRONISATION = 10
COPY_ELEMENT_COUNT = 1 << 28
MATRIX_SIZE = 8192
HUMAN_TRACK_COUNT = 5313
BATCH_SIZES = (1, 2, 4, 8)
CPU_VARIANT_COUNT = 2


def measure_gpu_seconds(function: Callable[[], object]) -> float:
    """Return the time of one call of `function`, including the GPU kernels that it launches asynchronously."""

    def run_and_synchronise() -> None:
        for _ in range(CALLS_PER_SYNCHRONISATION):
            function()
        torch.cuda.synchronize()

    return measure_seconds(run_and_synchronise) / CALLS_PER_SYNCHRONISATION


def time_cross_fit(burdens: Burdens, cohort: Cohort, *, device: str, thread_count: int) -> tuple[CrossFitResult, float]:
    """Return a group's fits and their seconds, with the default options and BLAS thread limit of `fit_weights`."""
    options = parse_options(FitOptions, {})
    with threadpool_limits(1):
        start_time = time.perf_counter()
        result = cross_fit_weights(
            burdens,
            covariates=cohort.covariates.to_numpy(),
            y=cohort.y,
            is_training=cohort.is_training,
            trait_type=cohort.trait_type,
            fold_count=FOLD_COUNT,
            seed=options.seed,
            max_epochs=options.max_epochs,
            device=device,
            thread_count=thread_count,
        )
        return result, time.perf_counter() - start_time


def stack_tau(result: CrossFitResult) -> np.ndarray:
    """Return the annotation weights of every fit, of shape (fit_count, annotation_count)."""
    return np.array([fit.tau for fit in (result.full_fit, *result.fold_fits) if fit])


def compare_joint_fits(directory: Path, *, sample_count: int, thread_count: int) -> None:
    """Print the times and the differences of a group's fits on the CPU and on the GPU."""
    group = simulate_fit_group(directory, sample_count)
    burdens = build_burdens(group.genes, FOLD_COUNT)
    time_fits = functools.partial(time_cross_fit, burdens, group.cohort, thread_count=thread_count)
    cpu_result, cpu_seconds = time_fits(device="cpu")
    warmup_result, warmup_seconds = time_fits(device=GPU_DEVICE)
    torch.cuda.reset_peak_memory_stats()
    gpu_result, gpu_seconds = time_fits(device=GPU_DEVICE)
    cpu_fit = cpu_result.full_fit
    gpu_fit = gpu_result.full_fit
    max_tau_difference = np.abs(stack_tau(cpu_result) - stack_tau(gpu_result)).max()
    max_effect_difference = np.abs((cpu_fit.w - gpu_fit.w) / cpu_fit.w_sd).max()
    print(
        f"{sample_count:,} samples, six fits: {cpu_seconds:.1f} s on {thread_count} cores, {gpu_seconds:.1f} s on the "
        f"GPU ({warmup_seconds:.1f} s on first use), ratio {cpu_seconds / gpu_seconds:.1f}; "
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB of GPU memory\n"
        f"  maximum differences: {max_tau_difference:.1e} in a weight, {max_effect_difference:.1e} SD in a gene's "
        f"effect; {len(cpu_fit.losses)} and {len(gpu_fit.losses)} epochs; "
        f"identical losses in both GPU runs: {warmup_result.full_fit.losses == gpu_fit.losses}"
    )
    measure_likelihood_bandwidth(burdens, group.cohort, gpu_fit)


def measure_likelihood_bandwidth(burdens: Burdens, cohort: Cohort, fit: JointFit) -> None:
    """Print the likelihood's part of an epoch on the GPU, and its memory bandwidth against that of a copy."""
    problem = JointProblem(
        burdens,
        covariates=cohort.covariates.to_numpy(),
        y=cohort.y,
        is_training=cohort.is_training,
        trait_type=cohort.trait_type,
        device=torch.device(GPU_DEVICE),
    )
    parameters = [torch.from_numpy(values).to(GPU_DEVICE) for values in (fit.tau, fit.w, fit.alpha)]
    likelihood_seconds = measure_gpu_seconds(lambda: compute_log_likelihood(problem.data, *parameters))
    epoch_seconds = measure_epoch_seconds(problem)
    # The burdens are read twice: for the linear predictor, and for the gradient.
    likelihood_bandwidth = 2 * sum(block.nbytes for block in problem.data.burden_blocks) / likelihood_seconds
    source, target = torch.randn(2, COPY_ELEMENT_COUNT, device=GPU_DEVICE)
    copy_bandwidth = 2 * source.nbytes / measure_gpu_seconds(lambda: target.copy_(source))
    print(
        f"  one epoch: {epoch_seconds * 1e3:.1f} ms, of which {likelihood_seconds * 1e3:.2f} for the likelihood, which "
        f"reads burdens at {likelihood_bandwidth / 1e12:.2f} TB/s, {likelihood_bandwidth / copy_bandwidth:.0%} of a "
        f"copy's {copy_bandwidth / 1e12:.2f}",
        flush=True,
    )


def write_random_enformer(model_directory: Path) -> Path:
    """Save a model of the published architecture with random weights, and return `model_directory`.

    Its batch normalisation statistics come from one random sequence. Without them, variants have almost no effect.
    """
    # enformer-pytorch is an optional dependency.
    from enformer_pytorch import Enformer, EnformerConfig

    torch.manual_seed(0)
    model = Enformer(EnformerConfig()).to(GPU_DEVICE).eval()
    for weights in model.parameters():
        if weights.dim() > 1:
            torch.nn.init.normal_(weights, std=weights[0].numel() ** -0.5)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.train()
            layer.momentum = 1
    with torch.no_grad():
        model(torch.randint(4, (1, SEQUENCE_LENGTH), device=GPU_DEVICE))
    model.save_pretrained(model_directory, safe_serialization=False)
    return model_directory


def write_random_genome(fasta_path: Path) -> pd.DataFrame:
    """Write one random chromosome, and return `chrom pos ref alt` of 16 SNVs whose windows lie inside it."""
    bases = "".join(np.random.default_rng(1).choice(list("ACGT"), 400_000))
    fasta_path.write_text(f">1\n{bases}\n")
    positions = range(150_000, 250_000, 6250)
    refs = [bases[pos - 1] for pos in positions]
    alts = ["A" if ref == "C" else "C" for ref in refs]
    return pd.DataFrame({"chrom": "1", "pos": positions, "ref": refs, "alt": alts})


def compare_enformer_deltas(directory: Path, *, model_directory: Path) -> None:
    """Print Enformer's time on the GPU at each batch size, and its time and difference on the CPU."""
    # This module imports the optional enformer-pytorch.
    from raremap.prediction.enformer import compute_deltas, count_flops, load_model, read_config

    variants = write_random_genome(directory / "genome.fa")
    reference = ReferenceGenome(directory / "genome.fa")
    model = load_model(model_directory, torch.device(GPU_DEVICE))
    track_indices = np.arange(HUMAN_TRACK_COUNT)
    left, right = torch.randn(2, MATRIX_SIZE, MATRIX_SIZE, device=GPU_DEVICE)
    peak_flop_rate = 2 * MATRIX_SIZE**3 / measure_gpu_seconds(lambda: left @ right)
    # A variant needs one forward pass for each allele.
    flops_per_variant = 2 * count_flops(read_config(model_directory))
    for batch_size in BATCH_SIZES:
        torch.cuda.reset_peak_memory_stats()
        compute_all_deltas = functools.partial(
            compute_deltas, model, reference, variants, track_indices=track_indices, batch_size=batch_size
        )
        variant_seconds = measure_seconds(compute_all_deltas, repeat_count=2) / len(variants)
        print(
            f"Enformer, batch size {batch_size}: {variant_seconds:.3f} s per variant, "
            f"{flops_per_variant / variant_seconds / 1e12:.1f} TFLOP/s against a matrix product's "
            f"{peak_flop_rate / 1e12:.1f}; {torch.cuda.max_memory_allocated() / 1e9:.1f} GB of GPU memory",
            flush=True,
        )

    cpu_variants = variants[:CPU_VARIANT_COUNT]
    actual = compute_deltas(model, reference, cpu_variants, track_indices=track_indices, batch_size=1)
    cpu_count = count_available_cpus()
    torch.set_num_threads(cpu_count)
    start_time = time.perf_counter()
    expected = compute_deltas(model.cpu(), reference, cpu_variants, track_indices=track_indices, batch_size=1)
    cpu_variant_seconds = (time.perf_counter() - start_time) / len(cpu_variants)
    relative_difference = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(
        f"Enformer on {cpu_count} cores: {cpu_variant_seconds:.1f} s per variant; "
        f"relative difference of the deltas: {relative_difference:.1e}"
    )


def main() -> None:
    """Time the joint fit at each sample count, and Enformer if it is requested."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--samples", type=int, nargs="*", default=[21_378, 213_780], help="the sample counts of the joint fit"
    )
    parser.add_argument("--cores", type=int, default=4, help="the number of threads of the joint fit on the CPU")
    parser.add_argument("--enformer", action="store_true", help="also time Enformer")
    parser.add_argument("--model", type=Path, help="a directory of Enformer's weights; by default, they are random")
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name(select_device(GPU_DEVICE)), "and PyTorch", torch.__version__)
    for sample_count in arguments.samples:
        with tempfile.TemporaryDirectory() as directory_name:
            compare_joint_fits(Path(directory_name), sample_count=sample_count, thread_count=arguments.cores)
    if arguments.enformer:
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            model_directory = arguments.model or write_random_enformer(directory / "model")
            compare_enformer_deltas(directory, model_directory=model_directory)


if __name__ == "__main__":
    main()
