"""The join of raw annotation values to one group's genes and variants."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from raremap.analysis import GeneStatus
from raremap.annotations.renamed_genes import reassign_unknown_symbols
from raremap.annotations.spec import LINK_SCORE, PER_GENE_SUFFIX, Spec
from raremap.annotations.values import AnnotationValues
from raremap.errors import InputError
from raremap.formats.gene_names import extract_ensembl_ids, find_gene_indices

# If this many rows match a variant and none matches a gene, the file and the group may use different gene identifiers.
_MIN_ROW_COUNT_FOR_NAME_CHECK = 20


@dataclass(frozen=True)
class AnnotationColumn:
    """The values of one input column. Both arrays have shape (unit_count,)."""

    values: np.ndarray
    """The score of the minor allele, or NaN if it has none."""
    is_major_only: np.ndarray
    """Whether the files can describe only the major allele, whose score does not apply to the minor allele."""


@dataclass(frozen=True)
class _FileMatches:
    """The rows of one file that match every unit. The arrays have shape (unit_count,), and -1 means no row."""

    file: AnnotationValues
    allele_rows: np.ndarray
    """The row of the minor allele in `file.by_allele`."""
    has_major_allele: np.ndarray
    pair_values: pd.DataFrame
    """The gene-specific values, from `_index_by_pair`."""
    pair_rows: np.ndarray
    """The row of the minor allele and the gene in `pair_values`."""


class AnnotationJoin:
    """The annotation values of one group's units.

    A unit is one row of the annotation matrix. A pair of gene and variant is a separate unit if it has a gene-specific
    value or if link scores are used. All other pairs of a variant have one unit in common.

    `members` has shape (gene_count, variant_count), and `link_scores` is parallel to its stored elements. `genes` has
    the columns `gene_id symbol`. `variants` has the columns `site`, the variant's index when `files` were read, and
    `flipped`, which is true if REF is the minor allele. `known_symbols` has the current gene symbols, and is given only
    if every variant lies within its gene. It enables `reassign_unknown_symbols`.
    """

    variant_indices: np.ndarray
    """The row of `variants` for every unit, in ascending order."""
    members: sparse.csr_array
    """The membership matrix of shape (gene_count, unit_count)."""
    reassigned_count: int
    """The count of rows that were applied to the variant's gene because their symbol is unknown."""

    def __init__(
        self,
        files: list[AnnotationValues],
        spec: Spec,
        *,
        genes: pd.DataFrame,
        variants: pd.DataFrame,
        members: sparse.csr_array,
        link_scores: np.ndarray,
        known_symbols: Collection[str] | None = None,
    ) -> None:
        column_keys = {
            annotation.get_column_key(column) for annotation in spec.values() for column in annotation.signed_columns
        }
        used_files = [file for file in files if spec.keys() & file.annotations.keys()]
        gene_count = len(genes)
        # As in `AlleleMatcher`, allele 2 * site is ALT, and allele 2 * site + 1 is REF.
        minor_alleles = (2 * variants["site"] + variants["flipped"]).to_numpy()

        pair_genes = np.repeat(np.arange(gene_count), np.diff(members.indptr))
        pair_variants = members.indices.astype(np.int64)
        self._genes = genes
        self.reassigned_count = 0
        if known_symbols is not None:
            pairs = pd.DataFrame({"allele": minor_alleles[pair_variants], "gene_index": pair_genes})
            used_files = self._reassign_scores(used_files, pairs, known_symbols)
        pair_tables = [_index_by_pair(file, column_keys, genes, minor_alleles) for file in used_files]
        pair_rows_by_file = [
            table.index.get_indexer(minor_alleles[pair_variants] * gene_count + pair_genes) for table in pair_tables
        ]

        is_separate_unit = np.full(len(pair_genes), any(_is_link_score(key) for key in column_keys))
        for pair_rows in pair_rows_by_file:
            is_separate_unit |= pair_rows >= 0
        # The codes sort by variant, and within a variant the common unit precedes the gene-specific units.
        unit_codes = pair_variants * (gene_count + 1) + (pair_genes + 1) * is_separate_unit
        _, first_pairs, pair_units = np.unique(unit_codes, return_index=True, return_inverse=True)

        unit_count = len(first_pairs)
        self.variant_indices = pair_variants[first_pairs]
        self.members = sparse.csr_array((members.data, pair_units, members.indptr), shape=(gene_count, unit_count))
        self._link_scores = link_scores[first_pairs]
        unit_alleles = minor_alleles[self.variant_indices]
        self._is_ref_minor = unit_alleles % 2 == 1
        self._file_matches = []
        for file, pair_values, pair_rows in zip(used_files, pair_tables, pair_rows_by_file, strict=True):
            file_alleles = pd.Index(file.by_allele["allele"])
            matches = _FileMatches(
                file=file,
                allele_rows=file_alleles.get_indexer(unit_alleles).astype(np.int32),
                # Flipping the lowest bit gives the other allele of the same site.
                has_major_allele=file_alleles.get_indexer(unit_alleles ^ 1) >= 0,
                pair_values=pair_values,
                pair_rows=pair_rows[first_pairs],
            )
            self._file_matches.append(matches)

    def _reassign_scores(
        self, files: list[AnnotationValues], pairs: pd.DataFrame, known_symbols: Collection[str]
    ) -> list[AnnotationValues]:
        current_symbols = set(known_symbols)
        for file in files:
            # A symbol with an Ensembl ID, as VEP writes for every overlapping gene, is known too.
            current_symbols.update(file.by_gene["symbol"][file.by_gene["gene_id"] != ""].unique())
        updated_files = []
        for file in files:
            rows = reassign_unknown_symbols(file.by_gene, genes=self._genes, pairs=pairs, known_symbols=current_symbols)
            self.reassigned_count += len(rows)
            updated_files.append(replace(file, by_gene=pd.concat([file.by_gene, rows])) if len(rows) else file)
        return updated_files

    def find_tested_variants(self) -> np.ndarray:
        """Return the sorted rows of `variants` that are in a gene whose `status`, a column of `genes`, is OK."""
        gene_indices = np.flatnonzero(self._genes["status"] == GeneStatus.OK)
        return np.unique(self.variant_indices[self.members[gene_indices].indices])

    @property
    def format_names(self) -> list[str]:
        """The distinct formats of the files that the spec uses, sorted."""
        return sorted({matches.file.format_name for matches in self._file_matches})

    def get_column(self, key: str) -> AnnotationColumn:
        """Return every unit's maximum value over all files. `key` is a result of `Annotation.get_column_key`."""
        unit_count = len(self.variant_indices)
        values = np.full(unit_count, np.nan)
        is_major_only = np.zeros(unit_count, bool)
        if _is_link_score(key):
            sign = -1 if key.startswith("-") else 1
            values = self._link_scores * sign
        for matches in self._file_matches:
            sources = ((matches.file.by_allele, matches.allele_rows), (matches.pair_values, matches.pair_rows))
            for table, rows in sources:
                if key not in table:
                    continue
                # Row -1 selects the appended NaN.
                padded_values = np.append(table[key].to_numpy(), np.nan)
                values = np.fmax(values, padded_values[rows])
                is_major_only |= (matches.allele_rows < 0) & (matches.has_major_allele | self._is_ref_minor)
        return AnnotationColumn(values, is_major_only & np.isnan(values))

    def find_matches(self, format_name: str) -> pd.DataFrame:
        """Return, for every variant, whether a file in this format has it `as_written` or with its alleles `swapped`.

        Variants that belong to no gene are omitted.
        """
        format_matches = [matches for matches in self._file_matches if matches.file.format_name == format_name]
        has_minor_allele = np.any([matches.allele_rows >= 0 for matches in format_matches], axis=0)
        has_major_allele = np.any([matches.has_major_allele for matches in format_matches], axis=0)
        has_alt_allele = np.where(self._is_ref_minor, has_major_allele, has_minor_allele)
        has_ref_allele = np.where(self._is_ref_minor, has_minor_allele, has_major_allele)
        _, first_units = np.unique(self.variant_indices, return_index=True)
        return pd.DataFrame({"as_written": has_alt_allele, "swapped": has_ref_allele}).iloc[first_units]


def _is_link_score(key: str) -> bool:
    return key.strip("-").removesuffix(PER_GENE_SUFFIX) == LINK_SCORE


def _index_by_pair(
    file: AnnotationValues, column_keys: set[str], genes: pd.DataFrame, minor_alleles: np.ndarray
) -> pd.DataFrame:
    """Return the file's gene-specific values, indexed by `allele * len(genes) + gene_index`.

    A gene can have several rows, for example where VEP names it by ID and SpliceAI by symbol. The maximum is kept.
    """
    table = file.by_gene
    used_keys = sorted(column_keys & set(table.columns))
    if not used_keys:
        return pd.DataFrame(index=pd.Index([], dtype="int64"))
    gene_indices = find_gene_indices(genes, gene_ids=table["gene_id"], symbols=table["symbol"])
    is_group_gene = gene_indices >= 0
    if (
        not is_group_gene.any()
        and table["allele"].isin(minor_alleles).sum() >= _MIN_ROW_COUNT_FOR_NAME_CHECK
        and not _has_common_identifier_type(table, genes)
    ):
        raise InputError(
            f"{file.file_name}: no gene matches the group, because one names genes by Ensembl ID and the other by "
            "symbol. Set the parameter 'gene_model'."
        )
    pair_codes = table["allele"].to_numpy() * len(genes) + gene_indices
    return table.loc[is_group_gene, used_keys].groupby(pair_codes[is_group_gene]).max()


def _has_common_identifier_type(table: pd.DataFrame, genes: pd.DataFrame) -> bool:
    """Return whether both tables have gene symbols or both have gene IDs."""
    # A table with one gene column repeats its Ensembl IDs in `symbol`.
    symbols = table["symbol"][extract_ensembl_ids(table["symbol"]) == ""]
    both_have_symbols = (~symbols.isin(["", "-"])).any() and (genes["symbol"] != "").any()
    both_have_ids = (table["gene_id"] != "").any() and (genes["gene_id"] != "").any()
    return both_have_symbols or both_have_ids
