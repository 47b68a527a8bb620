"""The checks of what a group loses when it is matched to a cohort's rare variants."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from raremap.analysis import AnalysisKey, GeneStatus
from raremap.diagnostics import Diagnostics
from raremap.losses import Loss, LossName, check_loss
from raremap.variant_sets.gene_sets import GeneSets
from raremap.variant_sets.list_matching import match_listed_variants

# Many listed variants are common or absent in any one cohort, but a list on the wrong build loses more than this.
_MAX_UNMATCHED_VARIANT_FRACTION = 0.95
# In a small cohort, most genes have no loss-of-function variant.
_MAX_EMPTY_GENE_FRACTION = 0.9
# A reference genome seldom has the rare allele, so a higher fraction shows that REF and ALT are swapped.
_MAX_MAJOR_LOF_FRACTION = 0.2
_UNTESTED_CHROMOSOME_STATUSES = (GeneStatus.UNSUPPORTED_CHROMOSOME, GeneStatus.SEX_UNKNOWN)


def check_set_matches(
    sets: GeneSets,
    genes: pd.DataFrame,
    variants: pd.DataFrame,
    *,
    genotyped_chromosomes: Collection[str],
    accepted: Collection[str],
    key: AnalysisKey,
    diagnostics: Diagnostics,
) -> None:
    """Apply `check_loss` to the listed variants and the genes of `sets` that match none of the rare `variants`.

    `genes` comes from `assign_gene_statuses`. Only what lies on `genotyped_chromosomes`, and within the range of any
    rare variants there, is expected to match, so that genotypes of one chromosome or region can be analysed.
    """
    ranges = variants.groupby("chrom")["pos"].agg(["min", "max"]).reindex(list(genotyped_chromosomes))
    ranges = ranges.fillna({"min": 0, "max": np.inf})
    for loss in (*_iterate_variant_losses(sets, variants, ranges), *_iterate_gene_losses(genes, ranges)):
        check_loss(loss, accepted=accepted, key=key, diagnostics=diagnostics)


def _iterate_variant_losses(sets: GeneSets, variants: pd.DataFrame, ranges: pd.DataFrame) -> Iterator[Loss]:
    listed = sets.listed
    if listed.empty:
        return
    matches = match_listed_variants(listed, variants, group=sets.group)
    is_matched = np.zeros(len(listed), bool)
    is_matched[matches["entry_index"]] = True
    is_in_range = listed["pos"].between(listed["chrom"].map(ranges["min"]), listed["chrom"].map(ranges["max"]))
    is_listed_by_id = (listed["ref"] == "") & listed["chrom"].isin(ranges.index)
    # An ID without a chromosome is known to be on a genotyped one only if another variant of its gene matches.
    is_in_matched_gene = listed["gene"].isin(listed["gene"][is_matched].unique()) | (not is_matched.any())
    is_expected = is_matched | is_in_range | is_listed_by_id | ((listed["chrom"] == "") & is_in_matched_gene)
    yield Loss(
        name=LossName.SET_MATCHES,
        is_lost=~is_matched[is_expected],
        unit="listed variants",
        description="are not rare variants of the cohort",
        likely_cause="Check that the list's build and IDs are those of 'genotypes'.",
        max_fraction=_MAX_UNMATCHED_VARIANT_FRACTION,
    )
    yield Loss(
        name=LossName.SET_MATCHES,
        is_lost=matches["is_major_lof"],
        unit="matched loss-of-function variants",
        description="were excluded because the listed allele is the major allele",
        likely_cause="REF and ALT are probably swapped in 'genotypes' or in the IDs. List them as chrom:pos:ref:alt.",
        max_fraction=_MAX_MAJOR_LOF_FRACTION,
        chromosomes=variants["chrom"].array.take(matches["variant_index"].to_numpy()),
    )


def _iterate_gene_losses(genes: pd.DataFrame, ranges: pd.DataFrame) -> Iterator[Loss]:
    genes = genes[~genes["status"].isin(_UNTESTED_CHROMOSOME_STATUSES)]
    is_empty = genes["n_variants"] == 0
    is_in_range = (genes["end"] >= genes["chrom"].map(ranges["min"])) & (
        genes["start"] < genes["chrom"].map(ranges["max"])
    )
    yield Loss(
        name=LossName.SET_MATCHES,
        is_lost=is_empty[is_in_range],
        unit="genes in the genotyped regions",
        description="have no rare variant",
        likely_cause="Check the samplesheet column 'genome', and that 'genotypes' covers the group's elements.",
        max_fraction=_MAX_EMPTY_GENE_FRACTION,
        chromosomes=genes["chrom"][is_in_range],
    )
    yield Loss(
        name=LossName.SET_MATCHES,
        is_lost=is_empty.groupby(genes["chrom"]).transform("all"),
        unit="genes",
        description="are on chromosomes where the group has no rare variant, and were not tested",
        likely_cause="",
        max_fraction=1,
        is_always_noted=True,
    )
