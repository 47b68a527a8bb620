"""The step that applies the trait-independent sample filters, and estimates sex, kinship and ancestry PCs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.analysis import AnalysisKey, SampleStatus
from raremap.cohort.duplicates import validate_no_duplicates
from raremap.cohort.markers import Markers, check_marker_count, merge_markers
from raremap.cohort.pca import DEFAULT_PC_COUNT, MIN_PCA_MARKER_COUNT, compute_pc_scores
from raremap.cohort.phenotypes import SampleLists
from raremap.cohort.relatives import SECOND_DEGREE_KINSHIP
from raremap.cohort.sample_lists import index_genotyped_pairs, read_kinship
from raremap.cohort.sample_qc import CohortStructure, SampleStatuses, build_filter_loss
from raremap.cohort.sex import determine_sexes
from raremap.cohort.structure import StructureEstimator, check_kinship_markers, select_user_pairs
from raremap.cohort.variant_qc import VariantIndex
from raremap.diagnostics import Code, Diagnostics
from raremap.errors import InputError
from raremap.formats.archive import load_record
from raremap.losses import check_loss
from raremap.params import StructureOptions
from raremap.steps.outputs import Output, save_output

_MIN_SAMPLES_PER_DEFAULT_PC = 20
_NO_PAIRS = pd.DataFrame({"first": np.zeros(0, np.int64), "second": np.zeros(0, np.int64), "kinship": np.zeros(0)})


def estimate_structure(
    options: StructureOptions,
    *,
    variant_index: Path,
    samples: Path,
    markers: list[Path],
    kinship: Path | None = None,
    uses_family_ids: bool = False,
    thread_count: int = 1,
    output_directory: Path,
) -> list[Output]:
    """Write the outputs `structure` and `diagnostics`. The user's `kinship` table replaces the kinship estimates."""
    index, has_x_variants = _load_stored_samples(variant_index)
    sample_ids = index.sample_ids
    sample_lists = load_record(SampleLists, samples)
    merged_markers = merge_markers([load_record(Markers, path) for path in markers])
    genotyped_ids = pd.Index(sample_ids, dtype="str")
    phenotyped_ids = pd.Index(sample_lists.phenotyped_ids, dtype="str")

    statuses = SampleStatuses.from_sample_count(len(sample_ids))
    row_indices = phenotyped_ids.get_indexer(genotyped_ids)
    statuses.exclude_samples(row_indices < 0, SampleStatus.NO_PHENOTYPES)
    if sample_lists.keep_ids is not None:
        keep_ids = pd.Index(sample_lists.keep_ids, dtype="str")
        statuses.exclude_samples(~genotyped_ids.isin(keep_ids), SampleStatus.NOT_IN_KEEP_LIST)
    statuses.exclude_samples(index.call_rates < options.min_sample_call_rate, SampleStatus.LOW_CALL_RATE)
    # Each trait notes this loss in its own samples. It is judged here too, before kinship and PCs are estimated.
    call_rate_loss = build_filter_loss(statuses, SampleStatus.LOW_CALL_RATE)
    check_loss(call_rate_loss, accepted=options.accept_losses, key=AnalysisKey(), diagnostics=Diagnostics())

    diagnostics = Diagnostics()
    sex_labels = sample_lists.sex_labels
    sexes = determine_sexes(
        None if sex_labels is None else np.where(row_indices >= 0, sex_labels[row_indices], ""),
        index.sex_evidence,
        column_name=sample_lists.sex_column,
        has_x_variants=has_x_variants,
        is_included=statuses.is_ok,
        diagnostics=diagnostics,
    )
    user_pairs = None
    if kinship:
        listed_pairs = index_genotyped_pairs(read_kinship(kinship, uses_family_ids=uses_family_ids), genotyped_ids)
        user_pairs = select_user_pairs(
            listed_pairs, statuses.is_ok, options.max_kinship, removes_relatives=options.remove_relatives
        )
    pc_count = _select_pc_count(merged_markers, statuses.is_ok, options.n_pcs, diagnostics)
    estimator = StructureEstimator(
        markers=merged_markers,
        is_included=statuses.is_ok,
        axis_count=max(pc_count, DEFAULT_PC_COUNT),
        user_pairs=user_pairs,
        thread_count=thread_count,
    )
    related_pairs = _estimate_kinship(estimator, index, options, diagnostics) if user_pairs is None else user_pairs
    pc_scores = _estimate_pcs(estimator, related_pairs, pc_count, options, diagnostics)

    ungenotyped_ids = phenotyped_ids.difference(genotyped_ids)
    diagnostics.add_count(Code.SAMPLES_NOT_GENOTYPED, AnalysisKey(), len(ungenotyped_ids))
    structure = CohortStructure(
        sample_ids=sample_ids,
        call_rates=index.call_rates,
        status_codes=statuses.codes,
        sexes=sexes,
        related_pairs=related_pairs,
        removes_relatives=options.remove_relatives,
        pc_scores=pc_scores,
        marker_sites=merged_markers.sites,
        ungenotyped_ids=np.array(ungenotyped_ids.tolist(), dtype=str),
    )
    return [
        save_output(structure, output_directory, "structure"),
        save_output(diagnostics, output_directory, "diagnostics"),
    ]


def _load_stored_samples(variant_index: Path) -> tuple[VariantIndex, bool]:
    """Return the index without its variants, which are freed before the markers are loaded, and whether any is on X."""
    index = load_record(VariantIndex, variant_index)
    return replace(index, variants=pd.DataFrame(), distinct_indices=np.zeros(0, np.int64)), index.has_x_variants


def _estimate_kinship(
    estimator: StructureEstimator, index: VariantIndex, options: StructureOptions, diagnostics: Diagnostics
) -> pd.DataFrame:
    """Return the related pairs of included samples, or warn and return no pair if there are too few markers."""
    if not estimator.is_included.any():
        return _NO_PAIRS
    max_kinship = options.max_kinship
    if options.remove_relatives and max_kinship == SECOND_DEGREE_KINSHIP:
        # The default is no stricter for being spelled out, as it is in the `params.json` of results of format 1.
        max_kinship = None
    shortage = check_kinship_markers(estimator.markers, max_kinship)
    if shortage is not None:
        if index.duplicate_evidence is not None:
            validate_no_duplicates(index.duplicate_evidence, estimator.is_included, index.sample_ids)
        diagnostics.add_warning(Code.KINSHIP_SKIPPED, AnalysisKey(), **shortage._asdict())
        return _NO_PAIRS
    estimate_pairs = (
        estimator.estimate_pairs_to_prune if options.remove_relatives else estimator.estimate_pairs_to_model
    )
    pairs, threshold, marker_count = estimate_pairs(max_kinship)
    if max_kinship is None and threshold > SECOND_DEGREE_KINSHIP:
        diagnostics.add_warning(Code.KINSHIP_LIMITED, AnalysisKey(), max_kinship=threshold)
    diagnostics.add_note(
        Code.KINSHIP_ESTIMATED,
        AnalysisKey(),
        marker_count=marker_count,
        pair_count=(pairs["kinship"] > threshold).sum(),
        max_kinship=threshold,
    )
    return pairs


def _select_pc_count(
    markers: Markers, is_included: np.ndarray, requested_count: int | None, diagnostics: Diagnostics
) -> int:
    """Return `requested_count` if the markers allow it. If it is None, return the count that suits the data."""
    if requested_count == 0 or not is_included.any():
        return 0
    shortage = check_marker_count(markers, MIN_PCA_MARKER_COUNT)
    if shortage is None:
        return requested_count or min(DEFAULT_PC_COUNT, int(is_included.sum()) // _MIN_SAMPLES_PER_DEFAULT_PC)
    if requested_count:
        raise InputError(
            f"parameter 'n_pcs' is {requested_count}, but PCs cannot be computed: {shortage}. Omit 'n_pcs' and set "
            "'pcs' to a table of precomputed PCs, or add genome-wide variants to 'genotypes'."
        )
    diagnostics.add_warning(Code.PCS_SKIPPED, AnalysisKey(), **shortage._asdict())
    return 0


def _estimate_pcs(
    estimator: StructureEstimator,
    related_pairs: pd.DataFrame,
    pc_count: int,
    options: StructureOptions,
    diagnostics: Diagnostics,
) -> np.ndarray:
    """Return `CohortStructure.pc_scores`, with at most `pc_count` columns."""
    if not pc_count:
        return np.zeros((len(estimator.is_included), 0))
    axes = estimator.axes
    marker_count, axis_count = axes.loadings.shape
    if options.n_pcs and axis_count < options.n_pcs:
        raise InputError(
            f"parameter 'n_pcs' is {options.n_pcs}, but there are only {len(axes.reference_indices):,} unrelated "
            f"samples and {marker_count:,} markers after LD pruning. Lower it to {axis_count}, or omit it."
        )
    pc_scores = compute_pc_scores(estimator.markers, axes, related_pairs, estimator.is_included)[:, :pc_count]
    diagnostics.add_note(Code.PCS_COMPUTED, AnalysisKey(), pc_count=pc_scores.shape[1], marker_count=marker_count)
    return pc_scores
