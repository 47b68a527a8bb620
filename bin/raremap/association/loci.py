"""Loci: groups of significant genes whose signal comes from the same variants."""

import numpy as np
import pandas as pd

from raremap.association.scores import ScoreStatistics

MIN_SHARED_SIGNAL_FRACTION = 0.5
# Keeps the fractions defined when no variant's chi-square exceeds its null expectation.
_MIN_CHI_SQUARE_EXCESS = 1e-9


def compute_signal_fractions(statistics: ScoreStatistics, *, chi_square: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each variant's fraction of a gene's signal. The fractions sum to 1.

    If the burden under `weights` has a larger chi-square than every variant, they are proportional to
    `weights * score` and can be negative. Otherwise they are proportional to the excess of `chi_square` over 1.
    Both arrays have shape (variant_count,).
    """
    burden_z = statistics.compute_burden_z(weights[None])[0]
    if burden_z**2 > chi_square.max():
        contributions = weights * statistics.score
    else:
        contributions = np.maximum(chi_square - 1, _MIN_CHI_SQUARE_EXCESS)
    return contributions / contributions.sum()


def assign_lead_genes(hits: pd.DataFrame, signals: pd.DataFrame) -> pd.Series:
    """Return the lead gene of each hit's locus.

    `hits` has the columns `group gene`, most significant first. `signals` has `group gene variant signal`. A hit stays
    in the locus that its gene already has from another group. Otherwise it joins the locus whose variants carry the
    largest fraction of its signal, if that is at least `MIN_SHARED_SIGNAL_FRACTION`, or else leads a new locus.
    """
    signals_by_hit = dict(list(signals.groupby(["group", "gene"])))
    lead_by_gene: dict[str, str] = {}
    lead_by_variant: dict[str, str] = {}
    for group, gene in zip(hits["group"], hits["gene"], strict=True):
        hit_signals = signals_by_hit[group, gene]
        variant_leads = hit_signals["variant"].map(lead_by_variant.get)
        signal_by_lead = hit_signals["signal"].groupby(variant_leads).sum()
        has_shared_signal = signal_by_lead.max() >= MIN_SHARED_SIGNAL_FRACTION
        lead = lead_by_gene.setdefault(gene, signal_by_lead.idxmax() if has_shared_signal else gene)
        for variant in hit_signals["variant"]:
            lead_by_variant.setdefault(variant, lead)
    return hits["gene"].map(lead_by_gene)
