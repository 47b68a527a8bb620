"""Counts of the regulatory elements and variants that groups have in common."""

from itertools import compress

import numpy as np
import pandas as pd

from raremap.variant_sets.intervals import find_variant_overlaps, merge_intervals


def count_group_intersections(ids_by_group: dict[str, np.ndarray]) -> pd.Series:
    """Count, for every combination of groups, the distinct IDs that occur in exactly those groups.

    The result is indexed by the group names joined with `&`, in descending order of count. Combinations with a count
    of 0 are omitted.
    """
    group_names = pd.Index(ids_by_group)
    memberships = pd.concat([pd.DataFrame({"id": np.unique(ids), "group": name}) for name, ids in ids_by_group.items()])
    id_indices, distinct_ids = pd.factorize(memberships["id"])
    is_member = np.zeros((len(distinct_ids), len(group_names)), bool)
    is_member[id_indices, group_names.get_indexer(memberships["group"])] = True
    counts = pd.DataFrame(is_member).value_counts()
    combinations = ["&".join(compress(group_names, is_included)) for is_included in counts.index]
    return pd.Series(counts.to_numpy(), pd.Index(combinations, dtype="str"))


def assign_element_ids(links_by_group: dict[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    """Return, for every group, the integer element IDs of its links, in unspecified order.

    Intervals that overlap, within a group or between groups, belong to one element.
    """
    all_links = pd.concat(links_by_group.values())
    if all_links.empty:
        return {name: np.zeros(0, np.int64) for name in links_by_group}
    elements = merge_intervals(all_links, merge_adjacent=False)
    ids_by_group = {}
    for name, links in links_by_group.items():
        last_bases = links[["chrom"]].assign(pos=links["end"])
        element_ids, _ = find_variant_overlaps(elements, last_bases)
        ids_by_group[name] = element_ids
    return ids_by_group
