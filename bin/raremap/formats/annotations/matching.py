"""Matching of the rows of an annotation file to the alleles of variants."""

import functools

import numpy as np
import pandas as pd

from raremap.formats.genome import VARIANT_KEY, is_snv


class AlleleMatcher:
    """A lookup from variant keys to allele indices.

    The ALT allele of variant `v` has the index `2 * v`, and its REF allele has the index `2 * v + 1`. A row describes
    the REF allele if it matches an SNV with REF and ALT swapped. Indels never match with swapped alleles.
    """

    def __init__(self, variants: pd.DataFrame) -> None:
        self._variants = variants.reset_index(drop=True)

    def _build_allele_keys(self) -> pd.DataFrame:
        """Return the variant key of every allele, indexed by allele index."""
        keys = self._variants[VARIANT_KEY]
        swapped_keys = keys[is_snv(keys)].rename(columns={"ref": "alt", "alt": "ref"})
        return pd.concat([keys.set_axis(2 * keys.index), swapped_keys.set_axis(2 * swapped_keys.index + 1)])

    @functools.cached_property
    def _vcf_style_lookup(self) -> pd.Series:
        return _build_lookup(self._build_allele_keys())

    @functools.cached_property
    def _vep_style_lookup(self) -> pd.Series:
        return _build_lookup(_convert_to_vep_style(self._build_allele_keys()))

    @functools.cached_property
    def _reference_spans(self) -> pd.DataFrame:
        """`chrom pos ref bases` for every REF of several bases, with and without its first base. `ref` is masked."""
        spans = self._variants.loc[self._variants["ref"].str.len() > 1, ["chrom", "pos", "ref"]]
        unanchored_spans = spans.assign(pos=spans["pos"] + 1, ref=spans["ref"].str[1:])
        spans = pd.concat([spans, unanchored_spans]).rename(columns={"ref": "bases"})
        spans["ref"] = spans["bases"].str.replace(".", "N", regex=True)
        return spans.drop_duplicates(["chrom", "pos", "ref"])

    def _match_padded_alleles(self, rows: pd.DataFrame) -> np.ndarray:
        """Match the rows of unsplit sites, whose alleles VEP pads to the longest REF. That REF is another variant's."""
        allele_indices = np.full(len(rows), -1)
        keys = rows[VARIANT_KEY].assign(row_index=np.arange(len(rows)))
        keys = keys.merge(self._reference_spans, on=["chrom", "pos", "ref"])
        if len(keys):
            trimmed_keys = trim_to_vep_style(keys.assign(ref=keys["bases"]))
            allele_indices[keys["row_index"]] = _query_lookup(self._vep_style_lookup, trimmed_keys)
        return allele_indices

    def find_allele_indices(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the index of the allele that each row of `chrom pos ref alt` describes, or -1.

        A row whose `ref` consists of Ns, or that has `-` as an allele, is matched without anchor bases, and by the
        length of REF instead of its bases.
        """
        is_vep_style = (rows["ref"].str.fullmatch("N+|-") | (rows["alt"] == "-")).to_numpy()
        allele_indices = np.full(len(rows), -1)
        if not is_vep_style.all():
            allele_indices[~is_vep_style] = _query_lookup(self._vcf_style_lookup, rows[~is_vep_style])
        if is_vep_style.any():
            vep_rows = rows[is_vep_style]
            masked_ref = vep_rows["ref"].str.replace("[ACGT]", "N", regex=True).replace("-", "NN")
            masked_rows = vep_rows.assign(ref=masked_ref.to_numpy())
            allele_indices[is_vep_style] = _query_lookup(self._vep_style_lookup, masked_rows)
        may_be_padded = (allele_indices < 0) & (rows["ref"].str.fullmatch("NN+") & (rows["alt"] != "-")).to_numpy()
        if may_be_padded.any():
            allele_indices[may_be_padded] = self._match_padded_alleles(rows[may_be_padded])
        return allele_indices


def trim_to_vep_style(keys: pd.DataFrame) -> pd.DataFrame:
    """Remove all bases that `ref` and `alt` have in common, and return the keys as `_convert_to_vep_style` does."""
    trimmed_rows = [_trim_common_bases(*row) for row in keys[["pos", "ref", "alt"]].to_numpy()]
    positions, refs, alts = zip(*trimmed_rows, strict=True)
    return keys.assign(pos=list(positions), ref=list(refs), alt=list(alts))


def _trim_common_bases(pos: int, ref: str, alt: str) -> tuple[int, str, str]:
    # The suffix is removed first, which keeps an indel left-aligned.
    while ref and alt and ref[-1] == alt[-1]:
        ref = ref[:-1]
        alt = alt[:-1]
    while ref and alt and ref[0] == alt[0]:
        pos += 1
        ref = ref[1:]
        alt = alt[1:]
    return (pos, "N" * len(ref), alt or "-") if ref else (pos - 1, "NN", alt)


def _convert_to_vep_style(keys: pd.DataFrame) -> pd.DataFrame:
    """Convert variant keys to the form in VEP's table, with anchor bases removed and REF masked with Ns.

    A deletion spans its deleted bases, and an insertion spans its two flanking bases. An empty ALT allele is `-`.
    """
    ref = keys["ref"]
    alt = keys["alt"]
    has_anchor = (ref.str.len() != alt.str.len()) & (ref.str[:1] == alt.str[:1])
    is_insertion = has_anchor & (ref.str.len() == 1)
    unanchored_ref = ref.mask(has_anchor, ref.str[1:])
    unanchored_alt = alt.mask(has_anchor, alt.str[1:])
    return keys.assign(
        pos=keys["pos"] + (has_anchor & ~is_insertion),
        ref=unanchored_ref.str.replace(".", "N", regex=True).mask(is_insertion, "NN"),
        alt=unanchored_alt.replace("", "-"),
    )


def _build_lookup(allele_keys: pd.DataFrame) -> pd.Series:
    """Return the allele indices, indexed by variant key. For a duplicate key, the first allele is kept."""
    lookup = pd.Series(allele_keys.index, pd.MultiIndex.from_frame(allele_keys[VARIANT_KEY]))
    return lookup[~lookup.index.duplicated()]


def _query_lookup(lookup: pd.Series, rows: pd.DataFrame) -> np.ndarray:
    """Return the allele index of each row's variant key, or -1."""
    matches = lookup.index.get_indexer(pd.MultiIndex.from_frame(rows[VARIANT_KEY]))
    # `get_indexer` returns -1 for an unmatched key, which selects the appended element.
    return np.append(lookup.to_numpy(), -1)[matches]
