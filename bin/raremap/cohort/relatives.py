"""The graph of related pairs: its families, and the samples to remove so that no duplicate or related pair remains.

`pairs` is a table `first second kinship` of store indices. Masks and call rates have shape (stored_sample_count,).
"""

import heapq
import itertools
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# KING's lower bounds, each the geometric mean of the expected kinship of one degree and of the next.
DUPLICATE_KINSHIP = 0.3536
FIRST_DEGREE_KINSHIP = 0.1768
SECOND_DEGREE_KINSHIP = 0.0884
THIRD_DEGREE_KINSHIP = 0.0442
MAX_FAMILY_SIZE = 1_000
"""The mixed model factorises a dense matrix for each family, which is a connected component of the related pairs."""

_THRESHOLD_STEP = 2**0.125
# The exact search takes exponential time, so larger families are pruned greedily.
_MAX_EXACT_FAMILY_SIZE = 24

type _Graph = dict[int, set[int]]
"""The relatives of each sample that has any."""


def select_duplicates_to_remove(pairs: pd.DataFrame, is_included: np.ndarray, call_rates: np.ndarray) -> np.ndarray:
    """Return a mask of the included samples that duplicate a kept sample, which has the highest call rate."""
    duplicate_pairs = pairs[pairs["kinship"] > DUPLICATE_KINSHIP]
    graph = _build_graph(_select_edges(duplicate_pairs, is_included))
    is_removed = np.zeros(len(is_included), bool)
    for sample in sorted(graph, key=lambda sample: (-call_rates[sample], sample)):
        if not is_removed[sample]:
            is_removed[list(graph[sample])] = True
    return is_removed


def select_relatives_to_remove(pairs: pd.DataFrame, is_included: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """Return a mask of included samples whose removal leaves no related pair.

    The remaining samples maximise the case count first, and the sample count second.
    """
    edges = _select_edges(pairs, is_included)
    graph = _build_graph(edges)
    # One case outweighs all controls.
    node_weights = {sample: 1 + len(graph) * int(is_case[sample]) for sample in graph}
    is_removed = np.zeros(len(is_included), bool)
    for family in _find_families(edges):
        if len(family) <= _MAX_EXACT_FAMILY_SIZE:
            kept_samples = _find_max_weight_independent_set(graph, node_weights, family)
        else:
            kept_samples = _find_greedy_independent_set(graph, node_weights, family)
        is_removed[list(family - kept_samples)] = True
    return is_removed


def count_family_members(pairs: pd.DataFrame) -> np.ndarray:
    """Return the sample count of each pair's family."""
    edges = pairs[["first", "second"]].to_numpy(np.int64)
    family_labels = _label_families(edges)
    return np.bincount(family_labels)[family_labels[edges[:, 0]]]


def split_large_families(
    pairs: pd.DataFrame, threshold: float, *, max_size: int, max_threshold: float
) -> tuple[pd.DataFrame, float]:
    """Raise `threshold` in the families of more than `max_size` samples, until they split or it is `max_threshold`.

    Return the remaining pairs and the highest threshold that was applied.
    """
    while threshold < max_threshold and (is_in_large_family := count_family_members(pairs) > max_size).any():
        threshold = min(threshold * _THRESHOLD_STEP, max_threshold)
        pairs = pairs[~is_in_large_family | (pairs["kinship"] > threshold)]
    return pairs, threshold


def list_family_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return `first second` for every two samples that `pairs` connects, directly or not."""
    families = _find_families(pairs[["first", "second"]].to_numpy(np.int64))
    edges = [edge for family in families for edge in itertools.combinations(sorted(family), 2)]
    return pd.DataFrame(np.array(edges, np.int64).reshape(-1, 2), columns=["first", "second"])


def _select_edges(pairs: pd.DataFrame, is_included: np.ndarray) -> np.ndarray:
    """Return the pairs of which both samples are included, as an array of shape (edge_count, 2)."""
    edges = pairs[["first", "second"]].to_numpy(np.int64)
    return edges[is_included[edges].all(axis=1)]


def _build_graph(edges: np.ndarray) -> _Graph:
    graph = defaultdict(set)
    for first, second in edges.tolist():
        graph[first].add(second)
        graph[second].add(first)
    return dict(graph)


def _label_families(edges: np.ndarray) -> np.ndarray:
    """Return the connected component of each sample, up to the highest index in `edges`."""
    sample_count = edges.max(initial=0) + 1
    adjacency = coo_array((np.ones(len(edges)), (edges[:, 0], edges[:, 1])), shape=(sample_count, sample_count))
    return connected_components(adjacency, directed=False)[1]


def _find_families(edges: np.ndarray) -> list[frozenset[int]]:
    """Return the connected components that have at least one edge."""
    family_labels = _label_families(edges)
    members_by_family = defaultdict(list)
    for sample in np.unique(edges).tolist():
        members_by_family[family_labels[sample]].append(sample)
    return [frozenset(members) for members in members_by_family.values()]


def _find_max_weight_independent_set(
    graph: _Graph, node_weights: dict[int, int], samples: frozenset[int]
) -> frozenset[int]:
    """Return the unrelated subset of `samples` with the largest weight, by branching on the node of highest degree."""
    pivot = max(sorted(samples), key=lambda sample: len(graph[sample] & samples), default=None)
    if pivot is None or not graph[pivot] & samples:
        return samples
    with_pivot = _find_max_weight_independent_set(graph, node_weights, samples - graph[pivot] - {pivot}) | {pivot}
    without_pivot = _find_max_weight_independent_set(graph, node_weights, samples - {pivot})
    return max(with_pivot, without_pivot, key=lambda subset: sum(node_weights[sample] for sample in subset))


def _find_greedy_independent_set(graph: _Graph, node_weights: dict[int, int], family: frozenset[int]) -> frozenset[int]:
    """Repeatedly keep the sample whose undecided relatives have the least total weight, cases before controls."""
    undecided_samples = set(family)
    kept_samples = set()
    costs = {sample: sum(node_weights[relative] for relative in graph[sample]) for sample in family}
    queue = sorted((-node_weights[sample], costs[sample], sample) for sample in family)
    while queue:
        _, _, sample = heapq.heappop(queue)
        if sample not in undecided_samples:
            continue
        kept_samples.add(sample)
        removed_samples = graph[sample] & undecided_samples
        undecided_samples -= removed_samples | {sample}
        for removed_sample in removed_samples:
            for relative in graph[removed_sample] & undecided_samples:
                costs[relative] -= node_weights[removed_sample]
                heapq.heappush(queue, (-node_weights[relative], costs[relative], relative))
    return frozenset(kept_samples)
