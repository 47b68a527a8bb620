"""The conversion of SnpEff's INFO key ANN to VEP's field names and consequence terms."""

import re

import numpy as np
import pandas as pd

SNPEFF_KEY = "ANN"
BIOTYPE_FIELD = "Transcript_BioType"
IMPACT_FIELD = "Annotation_Impact"
IMPACT_SCORES = {"HIGH": "3", "MODERATE": "2", "LOW": "1", "MODIFIER": "0"}

_HEADER_PATTERN = re.compile(r"##INFO=<ID=ANN,.*Functional annotations: *'([^']*)'")
_VEP_FIELD_NAMES = {"Annotation": "Consequence", "Gene_Name": "SYMBOL", "Gene_ID": "Gene"}
# Databases without biotypes have `Coding` and `Noncoding`, or leave the field empty.
_CODING_BIOTYPE_PATTERN = r"(?i)protein_coding(_LoF)?|coding|(IG|TR)_[A-Z]+_gene|polymorphic_pseudogene|non_stop_decay|"
_VEP_TERMS = {
    "exon_loss_variant": "transcript_ablation",
    "initiator_codon_variant": "start_lost",
    # SnpEff names such an entry after both flanking genes, and it belongs to neither.
    "intergenic_region": "upstream_gene_variant",
}


def find_snpeff_fields(header: str) -> list[str]:
    """Return the fields of ANN under VEP's names, or an empty list if SnpEff did not declare ANN in `header`."""
    match = _HEADER_PATTERN.search(header)
    fields = [field.strip() for field in match[1].split("|")] if match else []
    return [_VEP_FIELD_NAMES.get(field, field) for field in fields]


def convert_consequences(terms: pd.Series, biotypes: pd.Series) -> pd.Series:
    """Return VEP's terms. Unlike VEP, SnpEff shows only by its biotype that a spliced transcript is not translated."""
    for snpeff_term, vep_term in _VEP_TERMS.items():
        terms = terms.str.replace(snpeff_term, vep_term)
    is_flanking = terms.str.endswith("stream_gene_variant")
    return terms.where(biotypes.str.fullmatch(_CODING_BIOTYPE_PATTERN) | is_flanking, terms + "&non_coding_transcript")


def match_snpeff_alleles(alleles: pd.Series, alt_lists: pd.Series, row_indices: np.ndarray) -> np.ndarray:
    """Return the index of each entry's allele in its row's ALT, -1 for another allele, or -2 if that is ambiguous.

    A record that was split after annotation keeps the entries of the site's other alleles, and may have been trimmed.
    All three arguments have an element for each entry.
    """
    alt_indices = np.where(alleles.to_numpy() == alt_lists.to_numpy(), 0, -1)
    is_multiallelic = alt_lists.str.contains(",").to_numpy()
    for index in np.flatnonzero(is_multiallelic):
        alts = alt_lists.iloc[index].split(",")
        alt_indices[index] = alts.index(alleles.iloc[index]) if alleles.iloc[index] in alts else -1
    is_row_unmatched = pd.Series(alt_indices).groupby(row_indices).transform("max").to_numpy() < 0
    has_one_allele = alleles.groupby(row_indices).transform("nunique").to_numpy() == 1
    return np.where(is_row_unmatched, np.where(has_one_allele & ~is_multiallelic, 0, -2), alt_indices)
