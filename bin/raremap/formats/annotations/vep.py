"""Readers of VEP's tables, and of VCFs whose INFO column has VEP's, SnpEff's, SpliceAI's or plain numeric fields."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from raremap.formats.annotations.list_fields import split_lists
from raremap.formats.annotations.matching import trim_to_vep_style
from raremap.formats.annotations.reader import AnnotationReader, KeyColumns, QuerySites
from raremap.formats.annotations.snpeff import (
    BIOTYPE_FIELD,
    IMPACT_FIELD,
    IMPACT_SCORES,
    SNPEFF_KEY,
    convert_consequences,
    find_snpeff_fields,
    match_snpeff_alleles,
)
from raremap.formats.genome import Build, build_variant_keys, normalise_contig_names

# The fields that assign a VEP entry to a gene.
_GENE_FIELDS = ("Gene", "SYMBOL", "Consequence")
# The INFO keys of VEP's entries: its default, and gnomAD's.
_VEP_INFO_KEYS = ("CSQ", "vep")
# The columns of VEP's table that can state REF.
_REF_COLUMNS = ("REF_ALLELE", "Uploaded_variation")
_FLANKING_CONSEQUENCE_PATTERN = r"((upstream|downstream)_gene_variant[,&]?)+"


class VepTableReader(AnnotationReader):
    """A reader for VEP's default and tab-delimited outputs.

    They have no REF column, so `ref` consists of one N for each base of the location. An empty allele is `-`.
    """

    format_name = "vep"
    consequence_column = "Consequence"
    lof_column = "LoF"
    has_missing_codes = False

    def _find_key_columns(self, build: Build) -> KeyColumns:
        location_column = self.table.require_column("Location")
        allele_column = self.table.require_column("Allele")
        return KeyColumns(chrom=location_column, pos=location_column, ref=allele_column, alt=allele_column)

    def _is_index_usable(self, build: Build) -> bool:
        return False

    def _find_score_columns(self) -> list[str]:
        names = list(self.table.columns)
        if self.table.find_column("Extra"):
            # The header documents the keys that the column Extra can contain.
            names += re.findall(r"^## (\S+) : ", self.table.comments, re.MULTILINE)
        return [name for name in dict.fromkeys(names) if name not in (*self._key_columns, "Extra")]

    def _list_file_columns(self, columns: list[str]) -> list[str]:
        return [name for name in (*_GENE_FIELDS, *_REF_COLUMNS, "Extra", *columns) if name in self.table.columns]

    def _parse_keys(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `chrom pos ref alt` from the columns Location (1-based and closed) and Allele."""
        parts = rows["Location"].str.extract(r"^(?P<chrom>.+):(?P<start>\d+)(?:-(?P<end>\d+))?$")
        is_invalid = parts["chrom"].isna().to_numpy()
        if is_invalid.any():
            raise self.table.create_value_error(rows["Location"], is_invalid, "is not a location such as 3:3474106.")
        start = parts["start"].astype("int64")
        end = parts["end"].fillna(parts["start"]).astype("int64")
        ref = pd.Series("N", rows.index).str.repeat(end - start + 1)
        chrom = normalise_contig_names(parts["chrom"])
        return pd.DataFrame({"chrom": chrom, "pos": start, "ref": ref, "alt": rows["Allele"]})

    def _is_candidate(self, rows: pd.DataFrame, sites: QuerySites) -> pd.Series:
        keys = self._parse_keys(rows)
        # The alleles of an unsplit site have one location, which can start before any of them.
        may_need_trimming = (keys["ref"].str.len() > 1) & (keys["alt"] != "-")
        return may_need_trimming | sites.has_positions(keys)

    def _trim_keys(self, keys: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        """Trim the alleles of the rows that state REF, as `REF_ALLELE` or in a name such as `1_100_AA/-/A`."""
        ref = pd.Series("", rows.index)
        if "Uploaded_variation" in rows:
            parts = rows["Uploaded_variation"].str.extract(r"_(\d+)_([ACGT]+)/")
            ref = parts[1].where(parts[0] == keys["pos"].astype("str"), "")
        if "REF_ALLELE" in rows:
            ref = rows["REF_ALLELE"]
        elif "REF_ALLELE" in self.columns:
            ref = _extract_info_values(rows["Extra"], "REF_ALLELE")
        ref_lengths = keys["ref"].str.len()
        needs_trimming = (ref.str.len() == ref_lengths) & (ref_lengths > 1) & keys["alt"].str.fullmatch("[ACGT]+")
        if needs_trimming.any():
            trimmed_keys = trim_to_vep_style(keys.assign(ref=ref)[needs_trimming])
            for name in ("pos", "ref", "alt"):
                keys.loc[needs_trimming, name] = trimmed_keys[name].to_numpy()
        return keys

    def _parse_rows(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        values = {}
        for name in (*_GENE_FIELDS, *columns):
            if name in self.columns:
                values[name] = rows[name] if name in rows else _extract_info_values(rows["Extra"], name)
        yield self._trim_keys(self._parse_keys(rows), rows).assign(**values)

    def split_by_gene(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Yield the rows whose variant is within the row's gene, with `gene_id symbol`."""
        yield _select_genic_entries(rows)


class AnnotatedVcfReader(AnnotationReader):
    """A reader for the INFO column of a VCF.

    A packed INFO key, such as CSQ, has comma-separated entries of `|`-separated fields. VEP's fields keep their names.
    The fields of any other packed key, such as SpliceAI, are named `KEY_FIELD`. SnpEff's ANN is read as if VEP had
    written it, unless the file also has VEP's entries.
    """

    format_name = "vcf"
    consequence_column = "Consequence"
    lof_column = "LoF"

    def _find_score_columns(self) -> list[str]:
        """Return the packed fields and numeric INFO keys that the header declares, and store both for parsing."""
        header = self.table.comments
        self._fields_by_packed_key: dict[str, list[str]] = {}
        for key, field_list in re.findall(r'##INFO=<ID=(\w+),.*Format: ?([^"]*\|[^"]*)"', header):
            fields = field_list.strip().split("|")
            if _is_vep_key(key, fields):
                self._fields_by_packed_key[key] = fields
            elif fields[0].lower() == "allele":
                self._fields_by_packed_key[key] = [f"{key}_{field}" for field in fields]
        snpeff_fields = find_snpeff_fields(header)
        has_vep = any(_is_vep_key(key, fields) for key, fields in self._fields_by_packed_key.items())
        self._snpeff_key = SNPEFF_KEY if snpeff_fields and not has_vep else None
        if self._snpeff_key:
            self._fields_by_packed_key[SNPEFF_KEY] = snpeff_fields
        packed_fields = [field for fields in self._fields_by_packed_key.values() for field in fields]
        numeric_keys = re.findall(r"##INFO=<ID=([^,]+),Number=[1A],Type=(?:Float|Integer)", header)
        self._numeric_keys = [key for key in numeric_keys if key not in packed_fields]
        return [*packed_fields, *self._numeric_keys]

    def _list_file_columns(self, columns: list[str]) -> list[str]:
        return ["INFO"]

    def _parse_rows(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Yield the numeric keys with one row for each ALT allele, then each packed key with one row for each entry."""
        chrom, pos, ref, alts = (rows[name] for name in self._key_columns)
        row_indices, alt = split_lists(alts, ",")
        # For each row, the index in `alleles` of its first ALT allele.
        allele_offsets = np.searchsorted(row_indices, np.arange(len(rows)))
        positions = self.table.parse_positions(pos)
        alleles = build_variant_keys(chrom.iloc[row_indices], positions[row_indices], ref.iloc[row_indices], alt)
        numeric_keys = [name for name in columns if name in self._numeric_keys]
        if numeric_keys:
            alt_indices = np.arange(len(row_indices)) - allele_offsets[row_indices]
            values = {}
            for key in numeric_keys:
                info_values = _extract_info_values(rows["INFO"], key)
                values[key] = _select_allele_items(info_values, row_indices=row_indices, alt_indices=alt_indices)
            yield alleles.assign(**values)
        for key, fields in self._fields_by_packed_key.items():
            if set(fields) & set(columns):
                yield self._unpack_entries(rows, key, columns, alleles, allele_offsets)

    def _unpack_entries(
        self, rows: pd.DataFrame, key: str, columns: list[str], alleles: pd.DataFrame, allele_offsets: np.ndarray
    ) -> pd.DataFrame:
        """Return the variant key and the fields of each entry of a packed key that matches an ALT allele."""
        fields = self._fields_by_packed_key[key]
        field_count = len(fields)
        row_indices, entries = split_lists(_extract_info_values(rows["INFO"], key), ",")
        is_present = entries != ""
        row_indices = row_indices[is_present]
        entries = entries[is_present]
        _, items = split_lists(entries, r"\|")
        if len(items) != len(entries) * field_count:
            is_invalid = (entries.str.count(r"\|") != field_count - 1).to_numpy()
            raise self.table.create_value_error(
                entries, is_invalid, f"does not have the {field_count} fields that the header declares for {key}."
            )
        required_fields = {*_GENE_FIELDS, f"{key}_SYMBOL", *columns}
        values = {}
        for field_index, field in enumerate(fields):
            if field in required_fields:
                column = field.replace(f"{key}_SYMBOL", "SYMBOL")
                values[column] = items.array[field_index::field_count]
        if key == self._snpeff_key:
            biotypes = pd.Series(items.array[fields.index(BIOTYPE_FIELD) :: field_count])
            values["Consequence"] = convert_consequences(pd.Series(values["Consequence"]), biotypes).array
            if IMPACT_FIELD in values:
                values[IMPACT_FIELD] = pd.Series(values[IMPACT_FIELD]).replace(IMPACT_SCORES).array
            alt_indices = self._find_snpeff_alt_indices(rows, row_indices, items[::field_count])
        else:
            alt_indices = self._find_alt_indices(rows, row_indices, key, items)
        entry_alleles = alleles.iloc[allele_offsets[row_indices] + alt_indices]
        return entry_alleles.assign(**values)[alt_indices >= 0]

    def _find_snpeff_alt_indices(self, rows: pd.DataFrame, row_indices: np.ndarray, alleles: pd.Series) -> np.ndarray:
        alt_lists = rows[self._key_columns.alt].iloc[row_indices]
        alt_indices = match_snpeff_alleles(alleles, alt_lists, row_indices)
        if (alt_indices < -1).any():
            problem = "is none of the alleles in the record's ANN. Split and trim the sites before you run SnpEff."
            raise self.table.create_value_error(alt_lists, alt_indices < -1, problem)
        return alt_indices

    def _find_alt_indices(self, rows: pd.DataFrame, row_indices: np.ndarray, key: str, items: pd.Series) -> np.ndarray:
        """Return the 0-based index of each entry's allele among the ALT alleles of its row, or -1.

        `row_indices` has the row of each entry, and `items` has the fields of all entries of `key` consecutively.
        """
        fields = self._fields_by_packed_key[key]
        refs = rows[self._key_columns.ref].iloc[row_indices]
        alt_lists = rows[self._key_columns.alt].iloc[row_indices]
        alt_indices = np.zeros(len(row_indices), np.int64)
        is_multiallelic = alt_lists.str.contains(",").to_numpy()
        if not is_multiallelic.any():
            return alt_indices
        if "ALLELE_NUM" in fields:
            allele_nums = items[fields.index("ALLELE_NUM") :: len(fields)]
            alt_indices[is_multiallelic] = allele_nums[is_multiallelic].astype("int64") - 1
            return alt_indices
        is_vep = _is_vep_key(key, fields)
        allele_index = _find_allele_field(fields) if is_vep else 0
        if allele_index is None:
            problem = f"has several alleles, and {key} has no field Allele. Add Allele to VEP's --fields."
            raise self.table.create_value_error(alt_lists, is_multiallelic, problem)
        entry_alleles = items[allele_index :: len(fields)]
        entries = zip(entry_alleles[is_multiallelic], refs[is_multiallelic], alt_lists[is_multiallelic], strict=True)
        alt_indices[is_multiallelic] = [
            _find_alt_index(allele, ref=ref, alts=alt_list.split(","), is_vep=is_vep)
            for allele, ref, alt_list in entries
        ]
        return alt_indices

    def split_by_gene(self, rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Yield the entries whose variant is within their gene. Rows without gene fields apply to every gene."""
        if "Gene" in rows or "SYMBOL" in rows:
            yield _select_genic_entries(rows)
        else:
            yield rows.assign(gene_id="", symbol="")


def _find_allele_field(fields: list[str]) -> int | None:
    return next((index for index, field in enumerate(fields) if field.lower() == "allele"), None)


def _is_vep_key(key: str, fields: list[str]) -> bool:
    """Return whether an INFO key has VEP's entries, whose fields `--fields` can select and reorder."""
    return key in _VEP_INFO_KEYS or ("Consequence" in fields and _find_allele_field(fields) is not None)


def _select_genic_entries(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `gene_id symbol`, and exclude the entries that have no gene or are only upstream or downstream of it.

    VEP also lists the genes near a variant, and its plugins repeat their scores in those entries.
    """
    entries = rows.assign(gene_id=rows.get("Gene", ""), symbol=rows.get("SYMBOL", ""))
    has_gene = ~entries["gene_id"].isin(["", "-"]) | ~entries["symbol"].isin(["", "-"])
    entries = entries[has_gene]
    if "Consequence" not in entries:
        return entries
    return entries[~entries["Consequence"].str.fullmatch(_FLANKING_CONSEQUENCE_PATTERN)]


def _extract_info_values(info: pd.Series, key: str) -> pd.Series:
    """Return the value of `key` in text such as `A=1;B=2`, or an empty string where the key is absent."""
    values = info.str.replace(rf"^(?:.*;)?{re.escape(key)}=([^;]*).*$|^.*$", r"\1", regex=True)
    return values.rename(key)


def _select_allele_items(
    values: pd.Series, *, row_indices: np.ndarray, alt_indices: np.ndarray
) -> pd.api.extensions.ExtensionArray:
    """Return each allele's item of the comma-separated value of its row. A single item applies to all ALT alleles."""
    item_row_indices, items = split_lists(values, ",")
    item_counts = np.bincount(item_row_indices)
    item_offsets = np.cumsum(item_counts) - item_counts
    return items.array[item_offsets[row_indices] + np.minimum(alt_indices, item_counts[row_indices] - 1)]


def _find_alt_index(allele: str, *, ref: str, alts: list[str], is_vep: bool) -> int:
    """Return the index in `alts` of the allele that an entry names, or -1.

    VEP removes the first base from every allele of a record that has an indel, if all alleles start with that base.
    """
    sequence_alts = [alt for alt in alts if alt != "*"]
    has_indel = any(len(alt) != len(ref) for alt in sequence_alts)
    if is_vep and has_indel and all(alt[0] == ref[0] for alt in sequence_alts):
        alts = [alt if alt == "*" else (alt[1:] or "-") for alt in alts]
    return alts.index(allele) if allele in alts else -1
