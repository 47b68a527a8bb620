"""The simulated cohorts of the confounding benchmark."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from harness import simulate_study

from raremap.simulation.layout import CELL_TYPES

SAMPLE_COUNT = 2000
FAMILY_DESIGNS: dict[str, dict[str, Any]] = {
    name: {"ancestries": 1, "family_fraction": 1, "polygenic_fraction": 0.5, "markers": 12_000} | options
    for name, options in {
        "sibships": {"family_type": "sibships"},
        # Families of four cousins cause no measurable inflation.
        "cousins": {"family_type": "cousins", "family_size": 25},
        "admixed_families": {"family_type": "nuclear", "ancestries": 3, "admixed_fraction": 0.7, "ancestry_effect": 3},
    }.items()
}
"""Simulation options. The marker count suffices to estimate third-degree kinship."""

# The group `coding` has disjoint genes, with a fifth of `variants_per_gene` each.
_BASE_OPTIONS: dict[str, Any] = {
    "samples": SAMPLE_COUNT,
    "variants_per_gene": 150,
    "ancestries": 1,
    "markers": 4000,
    "causal_genes": 0,
    "causal_group": "coding",
}
_RETAINED_ANNOTATION_COLUMNS = ("chrom", "pos", "ref", "alt", "conservation", "deleteriousness", "novel")
# A lower bound on the fraction of simulated genes that have enough variants to be tested.
_MIN_TESTABLE_FRACTION = 0.94


@dataclass(frozen=True)
class NullStudy:
    """A study in which no rare variant affects a trait."""

    param_values: dict[str, Any]
    locus_genes: frozenset[str] = frozenset()
    """The genes whose rare variants may be in LD with a causal common variant."""


@dataclass(frozen=True)
class Setting:
    """A simulated cohort, and the parameters other than the defaults with which it is analysed."""

    trait: str
    """`status` or `level`."""
    simulation_options: Mapping[str, Any]
    run_params: Mapping[str, Any] = field(default_factory=dict)
    earlier_params: Mapping[str, Any] = field(default_factory=dict)
    """Further parameters of the earlier analysis alone."""
    groups: tuple[str, ...] = ("coding",)
    gene_count: int = 4000
    finemap_gene_count: int = 0
    """The number of genes that are fine-mapped for each trait, whatever their p-values."""

    def simulate_null_study(self, directory: Path, test_count: int, seed: int) -> NullStudy:
        """Write a study with at least two traits, and about `test_count` gene tests or slightly more."""
        tests_per_gene = len(self.groups) * _MIN_TESTABLE_FRACTION
        trait_count = max(math.ceil(test_count / tests_per_gene / self.gene_count), 2)
        gene_count = math.ceil(test_count / tests_per_gene / trait_count)
        options = {"genes": gene_count, "replicates": trait_count, "seed": seed, **self.simulation_options}
        param_values = simulate_cohort(directory, self.groups, options)
        links = pd.read_csv(directory / "groups" / "coding.tsv", sep="\t")
        param_values |= {
            "trait": list_replicates(self.trait, trait_count),
            "finemap_genes": links["TargetGene"][: self.finemap_gene_count].tolist(),
            **self.run_params,
        }
        signals = pd.read_csv(directory / "truth" / "common_variants.tsv", sep="\t")
        return NullStudy(param_values, frozenset(signals["gene"]))


def simulate_cohort(directory: Path, groups: tuple[str, ...], options: Mapping[str, Any]) -> dict[str, Any]:
    """Write a study with small genes and two or three annotations, and return the values of its parameter file."""
    param_values = simulate_study(directory, groups, **{**_BASE_OPTIONS, **options})
    annotation_path = param_values["annotations"]
    annotations = pd.read_csv(annotation_path, sep="\t", usecols=_RETAINED_ANNOTATION_COLUMNS.__contains__)
    annotations.to_csv(annotation_path, sep="\t", index=False)
    return param_values


def list_replicates(trait: str, replicate_count: int) -> list[str]:
    """Return the names of the simulated replicates of `trait`."""
    return [trait, *(f"{trait}_{replicate_index + 1}" for replicate_index in range(1, replicate_count))]


CONDITION_ALL_REJECTIONS = {"p_threshold": 0.001}
"""Only genes below the significance threshold are conditioned, so it is raised to the level that is measured."""
_WITH_PCS: dict[str, Any] = {"n_pcs": 10}
# This keeps all relatives without a mixed model, since removing them would hide the confounding.
_IGNORE_RELATIVES = _WITH_PCS | {"max_kinship": 0.45}
_ANCESTRIES = {"ancestries": 5, "admixed_fraction": 0.1}
# Unequal variances inflate a gene's test only if the more variable ancestry also has more of its variants.
_UNEQUAL_LOADS = _ANCESTRIES | {"ancestry_load_ratio": 10}
# These effects give about 10% to 50% cases by ancestry, and 5% and 95% by centre.
_STRATIFICATION = _ANCESTRIES | {"ancestry_effect": 2.4, "case_fraction": 0.28}
_CENTRES = {"batch_effect": 6.3, "case_fraction": 0.5}
# Genes of 30 variants need a far larger excess than genes of several hundred for the same inflation.
_SINGLETON_EXCESS = {"batch_singleton_excess": 3}
_MISSING_CARRIERS = {"batch_missing_fraction": 0.05}
_COMMON_SIGNALS = {"common_variants": 5}
_ALL_CONFOUNDERS = _UNEQUAL_LOADS | _STRATIFICATION | _CENTRES | _SINGLETON_EXCESS | _MISSING_CARRIERS | _COMMON_SIGNALS
_FAMILY_TRAITS: dict[str, tuple[str, dict[str, Any]]] = {
    "common_disease": ("status", {"case_fraction": 0.37, "polygenic_fraction": 0.8}),
    "rare_disease": ("status", {"case_fraction": 0.02, "polygenic_fraction": 0.8}),
    "skewed": ("level", {"skewed": True}),
}

SETTINGS = {
    "ancestries": Setting("status", _STRATIFICATION),
    "sd_ratio_1.5": Setting("level", _UNEQUAL_LOADS | {"ancestry_sd_ratio": 1.5}, earlier_params=_WITH_PCS),
    "sd_ratio_2": Setting("level", _UNEQUAL_LOADS | {"ancestry_sd_ratio": 2}, earlier_params=_WITH_PCS),
    "inverse_normal": Setting(
        "level", _UNEQUAL_LOADS | {"ancestry_effect": -6, "skewed": True}, {"inverse_normal": True}, _WITH_PCS
    ),
    "batch_singletons": Setting("status", _CENTRES | _SINGLETON_EXCESS),
    "batch_missingness": Setting("status", _CENTRES | _MISSING_CARRIERS),
    "common_signal": Setting("status", _COMMON_SIGNALS, CONDITION_ALL_REJECTIONS),
    "five_groups": Setting("status", {"variants_per_gene": 30}, groups=(*CELL_TYPES, "coding"), gene_count=270),
    "log_normal": Setting("level", {"skewed": True}, finemap_gene_count=15),
    "all_binary": Setting("status", _ALL_CONFOUNDERS, CONDITION_ALL_REJECTIONS),
    "all_quantitative": Setting(
        "level", _ALL_CONFOUNDERS | {"ancestry_sd_ratio": 2, "skewed": True}, CONDITION_ALL_REJECTIONS
    ),
} | {
    f"{design}_{trait_name}": Setting(trait, design_options | trait_options, earlier_params=_IGNORE_RELATIVES)
    for design, design_options in FAMILY_DESIGNS.items()
    for trait_name, (trait, trait_options) in _FAMILY_TRAITS.items()
}
