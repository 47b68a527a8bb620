"""Time the joint fit of 300 genes at paper scale, against daklab/gruyere on the same genotypes and cores."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import torch
from harness import PAPER_SCALE, GroupData, build_burdens, load_group, measure_seconds, run_command, simulate_study

from raremap.association.weights import compute_maf_weights
from raremap.cohort.cohort import Cohort
from raremap.formats.archive import load_record, save_record
from raremap.gruyere.burdens import Burdens
from raremap.gruyere.fit import JointProblem
from raremap.workflow.pool import count_available_cpus

GENE_COUNT = 300
FOLD_COUNT = 5
MAX_EPOCHS = 2000
PAPER_EPOCH_COUNT = 300
TIMED_EPOCH_COUNT = 40


def simulate_fit_group(directory: Path, sample_count: int) -> GroupData:
    """Simulate and load `GENE_COUNT` genes, of which 30 are causal."""
    simulation_options = PAPER_SCALE | {"samples": sample_count, "genes": GENE_COUNT}
    param_values = simulate_study(directory / "study", **simulation_options, causal_genes=30, heritability=0.3)
    return load_group(param_values, directory / "scratch")


def measure_epoch_seconds(problem: JointProblem) -> float:
    """Return the time of one epoch. Subtracting a fit of one epoch removes the time of the initialisation."""
    long_fit_seconds = measure_seconds(lambda: problem.fit_model(seed=1, max_epochs=1 + TIMED_EPOCH_COUNT))
    short_fit_seconds = measure_seconds(lambda: problem.fit_model(seed=1, max_epochs=1))
    return (long_fit_seconds - short_fit_seconds) / TIMED_EPOCH_COUNT


def write_inputs(directory: Path) -> None:
    """Write each program's input in the form that its fit takes: burdens for raremap, dense genotypes for the peer."""
    group = simulate_fit_group(directory, PAPER_SCALE["samples"])
    genes = group.genes
    save_record(group.cohort, directory / "cohort")
    save_record(build_burdens(genes, FOLD_COUNT), directory / "burdens")
    is_training = group.cohort.is_training
    training_count = int(is_training.sum())
    variant_counts = [len(gene.maf) for gene in genes]
    genotypes = np.lib.format.open_memmap(
        directory / "genotypes.npy", "w+", np.float32, (training_count, sum(variant_counts))
    )
    for gene, end_index in zip(genes, np.cumsum(variant_counts), strict=True):
        genotypes[:, end_index - len(gene.maf) : end_index] = gene.genotypes.toarray()[is_training]
    np.savez(
        directory / "variants.npz",
        annotations=np.concatenate([gene.annotations for gene in genes]),
        maf_weights=compute_maf_weights(np.concatenate([gene.maf for gene in genes])),
        gene_indices=np.repeat(np.arange(len(genes)), variant_counts),
    )
    print(f"{len(genes)} genes of {np.mean(variant_counts):.0f} variants, {training_count:,} training samples")


def time_raremap_fit(directory: Path) -> None:
    """Print the seconds of one epoch, the seconds to convergence, and the epoch count."""
    cohort = load_record(Cohort, directory / "cohort")
    burdens = load_record(Burdens, directory / "burdens")
    torch.set_num_threads(1)
    with ThreadPoolExecutor(count_available_cpus(), initializer=torch.set_num_threads, initargs=(1,)) as pool:
        start_time = time.perf_counter()
        problem = JointProblem(
            burdens,
            covariates=cohort.covariates.to_numpy(),
            y=cohort.y,
            is_training=cohort.is_training,
            trait_type=cohort.trait_type,
            device=torch.device("cpu"),
            map_blocks=pool.map,
        )
        fit = problem.fit_model(seed=1, max_epochs=MAX_EPOCHS)
        fit_seconds = time.perf_counter() - start_time
        print(measure_epoch_seconds(problem), fit_seconds, len(fit.losses))


def time_peer_fit(directory: Path, *, checkout_directory: Path) -> None:
    """Print the seconds of one epoch of daklab/gruyere's model, with the guide and optimiser that its driver uses."""
    sys.path.insert(0, str(checkout_directory / "src"))
    import data_class
    import models

    def convert_to_tensor(values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(np.array(values), dtype=torch.float32)

    cohort = load_record(Cohort, directory / "cohort")
    variants = np.load(directory / "variants.npz")
    data = data_class.GenomeWideAD(
        G={"train": torch.from_numpy(np.load(directory / "genotypes.npy"))},
        Zs=convert_to_tensor(variants["annotations"]),
        X={"train": convert_to_tensor(cohort.covariates.to_numpy()[cohort.is_training])},
        gene_indices=torch.as_tensor(variants["gene_indices"]),
        genes=pd.Index(np.unique(variants["gene_indices"])),
        Y={"train": convert_to_tensor(cohort.y[cohort.is_training])},
        maf_weights=convert_to_tensor(variants["maf_weights"]),
        device="cpu",
    )
    model = models.gruyere()
    guide = pyro.infer.autoguide.AutoNormal(model)
    optimiser = pyro.optim.PyroOptim(torch.optim.Adam, {"lr": 0.1})
    svi = pyro.infer.SVI(model, guide, optimiser, pyro.infer.Trace_ELBO())
    print(measure_seconds(lambda: svi.step(data, {"simulate": False}), repeat_count=4))


def compare_fits(directory: Path, *, checkout_directory: Path | None) -> None:
    """Run each program in a new process, so that its peak memory excludes the simulation."""
    write_inputs(directory)
    command = [sys.executable, __file__, "--time", directory]
    result = run_command(*command)
    epoch_seconds, fit_seconds, epoch_count = map(float, result.output.split())
    print(
        f"raremap: {epoch_seconds * 1e3:.1f} ms per epoch, {result.peak_gigabytes:.2f} GB; "
        f"converged in {fit_seconds:.1f} s, {epoch_count:.0f} epochs"
    )
    if checkout_directory:
        peer_result = run_command(*command, "--gruyere", checkout_directory)
        peer_epoch_seconds = float(peer_result.output)
        epoch_ratio = peer_epoch_seconds / epoch_seconds
        fit_ratio = peer_epoch_seconds * PAPER_EPOCH_COUNT / fit_seconds
        print(f"daklab/gruyere: {peer_epoch_seconds:.2f} s per epoch, {peer_result.peak_gigabytes:.1f} GB")
        print(f"ratio: {epoch_ratio:.0f} for an epoch, {fit_ratio:.0f} for a fit")


def main() -> None:
    """Compare the programs or, in the subprocess that `--time` selects, time one of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gruyere", type=Path, help="a checkout of daklab/gruyere")
    parser.add_argument("--time", type=Path, dest="input_directory", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.input_directory and arguments.gruyere:
        time_peer_fit(arguments.input_directory, checkout_directory=arguments.gruyere)
    elif arguments.input_directory:
        time_raremap_fit(arguments.input_directory)
    else:
        with tempfile.TemporaryDirectory() as directory_name:
            compare_fits(Path(directory_name), checkout_directory=arguments.gruyere)


if __name__ == "__main__":
    main()
