"""Assignment of significant genes to loci."""

import pandas as pd

from raremap.association.loci import assign_lead_genes


def test_gene_joins_locus_only_if_shared_variants_carry_its_signal():
    fractions_by_gene = {
        "lead": {"a": 0.9, "b": 0.1},
        "same_signal": {"a": 0.7, "c": 0.3},
        "overlapping": {"b": 0.1, "d": 0.9},
        "disjoint": {"e": 1},
    }
    rows = [
        ("coding", gene, variant, fraction)
        for gene, fractions in fractions_by_gene.items()
        for variant, fraction in fractions.items()
    ]
    signals = pd.DataFrame(rows, columns=["group", "gene", "variant", "signal"])
    hits = pd.DataFrame({"group": "coding", "gene": list(fractions_by_gene)})
    assert assign_lead_genes(hits, signals).tolist() == ["lead", "lead", "overlapping", "disjoint"]
