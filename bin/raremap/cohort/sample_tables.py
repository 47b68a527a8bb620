"""The published tables of sample QC."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from raremap.analysis import SampleStatus
from raremap.cohort.cohort import Cohort
from raremap.cohort.sample_qc import CohortStructure, SampleStatuses


def build_sample_tables(structure: CohortStructure, cohorts: Iterable[Cohort]) -> dict[str, pd.DataFrame]:
    """Return the tables of sample statuses, related pairs, PCs and markers, by their path in the output directory.

    `cohorts` is in the order of the run's traits. It is iterated once, so it can load one cohort at a time.
    """
    sample_ids = pd.Index(structure.sample_ids, dtype="str", name="IID")
    pairs = structure.related_pairs
    related_pairs = pd.DataFrame(
        {
            "IID1": sample_ids[pairs["first"]],
            "IID2": sample_ids[pairs["second"]],
            "kinship": pairs["kinship"].to_numpy(),
        }
    )
    pcs = structure.pcs.set_axis(sample_ids).dropna().reset_index()
    has_pcs = structure.pc_scores.shape[1] > 0
    return {
        "samples.tsv": _build_status_table(structure, cohorts),
        "qc/related_pairs.tsv": related_pairs,
        "qc/pcs.tsv": pcs if has_pcs else pcs[:0],
        "qc/markers.tsv": structure.marker_sites,
    }


def _build_status_table(structure: CohortStructure, cohorts: Iterable[Cohort]) -> pd.DataFrame:
    """Return `IID status call_rate`, with a column `status_TRAIT` for each trait if there are several.

    `status` comes from the trait for which the sample passed the most filters, so it is `ok` if any trait uses it.
    """
    codes_by_trait = {cohort.trait: cohort.status_codes for cohort in cohorts}
    max_codes = np.max(list(codes_by_trait.values()), axis=0)
    status_columns = {"status": SampleStatuses(max_codes).names}
    if len(codes_by_trait) > 1:
        for trait, codes in codes_by_trait.items():
            status_columns[f"status_{trait}"] = SampleStatuses(codes).names
    genotyped_rows = pd.DataFrame({"IID": structure.sample_ids, **status_columns, "call_rate": structure.call_rates})
    ungenotyped_statuses = dict.fromkeys(status_columns, SampleStatus.NOT_GENOTYPED.value)
    ungenotyped_rows = pd.DataFrame({"IID": structure.ungenotyped_ids, **ungenotyped_statuses})
    return pd.concat([genotyped_rows, ungenotyped_rows]).sort_values("IID")
