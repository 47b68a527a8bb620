"""Null studies on 1000 Genomes genotypes (GRCh37), in which each gene is a window of the genome."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pgenlib
from confounded_studies import CONDITION_ALL_REJECTIONS, NullStudy
from scipy.special import expit

from raremap.formats.genome import AUTOSOMES, CONTIG_LENGTHS, Build

_BUILD: Build = "GRCh37"
_CONTINENT_POPULATIONS = (
    "ACB ASW ESN GWD LWK MSL YRI",
    "CLM MXL PEL PUR",
    "CDX CHB CHS JPT KHV",
    "CEU FIN GBR IBS TSI",
    "BEB GIH ITU PJL STU",
)
_CASE_FRACTIONS = np.linspace(0.1, 0.5, len(_CONTINENT_POPULATIONS))
_GENOME_WINDOW_SIZE = 2_500_000
# A lower bound on the number of testable windows, in a panel of about 25,000 variants.
_MIN_GENOME_WINDOW_COUNT = 900
_REGION_WINDOW_COUNT = 50
# Few windows make a trait's fixed cost dominate, so the region has one trait for this many requested tests.
_REQUESTED_TESTS_PER_REGION_TRAIT = 1700
_SIGNAL_FREQUENCY_RANGE = (0.05, 0.15)
_SIGNAL_ODDS_RATIO = 3.5
_SIGNAL_INTERCEPT = -1


def write_stratified_study(
    genotype_glob: str, sample_path: Path, directory: Path, test_count: int, rng: np.random.Generator
) -> NullStudy:
    """Write binary traits with 10% to 50% cases by continent, in a random order of the continents for each.

    `sample_path` is a table with the columns `sample.id` and `Population`.
    """
    samples = pd.read_csv(sample_path, sep="\t")
    continent_indices = {code: index for index, codes in enumerate(_CONTINENT_POPULATIONS) for code in codes.split()}
    continents = samples["Population"].map(continent_indices).to_numpy(int)
    trait_count = max(math.ceil(test_count / _MIN_GENOME_WINDOW_COUNT), 2)
    probabilities = np.array([rng.permutation(_CASE_FRACTIONS)[continents] for _ in range(trait_count)])
    windows = [
        (chrom, start, min(start + _GENOME_WINDOW_SIZE, CONTIG_LENGTHS[_BUILD][chrom]))
        for chrom in AUTOSOMES
        for start in range(0, CONTIG_LENGTHS[_BUILD][chrom], _GENOME_WINDOW_SIZE)
    ]
    phenotypes = pd.DataFrame({"IID": samples["sample.id"]})
    param_values = _write_inputs(phenotypes, probabilities, windows, directory, rng)
    return NullStudy(param_values | {"genotypes": genotype_glob})


def write_common_signal_study(
    pgen_path: Path, sample_path: Path, directory: Path, test_count: int, rng: np.random.Generator
) -> NullStudy:
    """Write binary traits that each depend on one random common variant of a region of about a megabase.

    `sample_path` is a table with the columns `IID` and `PC1 PC2 ...`, which become the covariates.
    """
    sites = pd.read_csv(pgen_path.with_suffix(".pvar"), sep="\t", comment="#", header=None, usecols=[0, 1])
    sample_ids = pd.read_csv(pgen_path.with_suffix(".psam"), sep="\t").filter(regex="^#?IID$").squeeze()
    with pgenlib.PgenReader(bytes(pgen_path)) as reader:
        calls = np.empty((len(sites), len(sample_ids)), np.int8)
        reader.read_range(0, len(sites), calls)
    calls = calls.clip(min=0)
    is_candidate = pd.Series(calls.mean(axis=1) / 2).between(*_SIGNAL_FREQUENCY_RANGE)
    trait_count = max(math.ceil(test_count / _REQUESTED_TESTS_PER_REGION_TRAIT), 2)
    signal_calls = calls[rng.choice(np.flatnonzero(is_candidate), trait_count, replace=False)]
    probabilities = expit(_SIGNAL_INTERCEPT + np.log(_SIGNAL_ODDS_RATIO) * signal_calls)

    bounds = np.linspace(sites[1].min() - 1, sites[1].max(), _REGION_WINDOW_COUNT + 1).astype(int)
    windows = [(str(sites[0][0]), start, end) for start, end in pairwise(bounds)]
    pcs = pd.read_csv(sample_path, sep="\t", index_col="IID").filter(regex=r"^PC\d+$").loc[sample_ids]
    param_values = _write_inputs(pcs.rename_axis("IID").reset_index(), probabilities, windows, directory, rng)
    param_values |= {"genotypes": pgen_path, "covariates": list(pcs), **CONDITION_ALL_REJECTIONS}
    return NullStudy(param_values, frozenset(map(_format_window_name, windows)))


def _format_window_name(window: tuple[str, int, int]) -> str:
    chrom, start, _ = window
    return f"W{chrom}_{start}"


def _write_inputs(
    phenotypes: pd.DataFrame,
    case_probabilities: np.ndarray,
    windows: list[tuple[str, int, int]],
    directory: Path,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Write the windows, and `phenotypes` with a trait for each row of `case_probabilities`. Return the parameters."""
    directory.mkdir(parents=True)
    traits = pd.DataFrame(rng.binomial(1, case_probabilities).T).add_prefix("null")
    phenotypes.join(traits).to_csv(directory / "phenotypes.tsv", sep="\t", index=False)
    window_table = pd.DataFrame(windows).assign(name=list(map(_format_window_name, windows)))
    window_table.to_csv(directory / "windows.bed", sep="\t", index=False, header=False)
    (directory / "groups.csv").write_text(f"group,file,genome\nwindows,windows.bed,{_BUILD}\n")
    return {
        "genome": _BUILD,
        "phenotypes": directory / "phenotypes.tsv",
        "trait": list(traits),
        "input": directory / "groups.csv",
        "outdir": directory / "results",
    }
