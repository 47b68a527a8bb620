"""Writers of biallelic genotypes, for each format that raremap reads."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import pysam
import pysam.bcftools

from raremap.formats.genome import CONTIG_LENGTHS
from raremap.simulation.layout import BUILD

# The two low bits of a call are its ALT count, or 3 for the missing code -9. They index the next two tables.
_CALL_MASK = 3
_VCF_FIELDS = np.frombuffer(b"\t0/0\t0/1\t1/1\t./.", np.uint32)
_BED_CODES = np.array([3, 2, 0, 1], np.uint8)
# These bytes identify a variant-major .bed file.
_BED_MAGIC = b"\x6c\x1b\x01"


def write_genotypes(
    stem: Path, file_format: str, sample_ids: list[str], sites: pd.DataFrame, calls: Iterable[np.ndarray]
) -> Path:
    """Write a `pgen`, `bed`, `vcf` or `bcf` file with its companion files, and return the main file's path.

    `stem` is the path without a suffix. `sites` has the columns `chrom pos ref alt`, with 1-based positions. `calls`
    yields the ALT counts of each site, as int8 of shape (sample_count,), with -9 for a missing call.
    """
    writers = {"pgen": _write_pgen, "bed": _write_bed, "vcf": _write_vcf, "bcf": _write_bcf}
    return writers[file_format](stem, sample_ids, sites, calls)


def _write_pgen(stem: Path, sample_ids: list[str], sites: pd.DataFrame, calls: Iterable[np.ndarray]) -> Path:
    pd.DataFrame({"#IID": sample_ids}).to_csv(stem.with_suffix(".psam"), index=False)
    variants = sites.assign(id=_generate_variant_ids(sites))[["chrom", "pos", "id", "ref", "alt"]]
    variants.to_csv(stem.with_suffix(".pvar"), sep="\t", index=False, header=["#CHROM", "POS", "ID", "REF", "ALT"])
    path = stem.with_suffix(".pgen")
    with pgenlib.PgenWriter(bytes(path), len(sample_ids), len(sites), nonref_flags=False) as writer:
        for alt_counts in calls:
            writer.append_biallelic(np.ascontiguousarray(alt_counts))
    return path


def _write_bed(stem: Path, sample_ids: list[str], sites: pd.DataFrame, calls: Iterable[np.ndarray]) -> Path:
    stem.with_suffix(".fam").write_text("".join(f"0\t{sample_id}\t0\t0\t0\t-9\n" for sample_id in sample_ids))
    variants = sites.assign(id=_generate_variant_ids(sites), cm=0)[["chrom", "id", "cm", "pos", "alt", "ref"]]
    variants.to_csv(stem.with_suffix(".bim"), sep="\t", index=False, header=False)
    path = stem.with_suffix(".bed")
    with path.open("wb") as bed:
        bed.write(_BED_MAGIC)
        for alt_counts in calls:
            # A byte holds four samples, with the first in its lowest two bits.
            codes = np.pad(_BED_CODES[alt_counts & _CALL_MASK], (0, -len(alt_counts) % 4))
            packed_codes = codes[::4] | codes[1::4] << 2 | codes[2::4] << 4 | codes[3::4] << 6
            bed.write(packed_codes.tobytes())
    return path


def _write_vcf(stem: Path, sample_ids: list[str], sites: pd.DataFrame, calls: Iterable[np.ndarray]) -> Path:
    path = stem.with_suffix(".vcf.gz")
    header_lines = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={chrom},length={CONTIG_LENGTHS[BUILD][chrom]}>" for chrom in sites["chrom"].unique()),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *sample_ids]),
    ]
    with pysam.BGZFile(str(path), "wb", None) as vcf:
        vcf.write("".join(f"{line}\n" for line in header_lines).encode())
        for site, alt_counts in zip(sites.itertuples(), calls, strict=True):
            fixed_fields = f"{site.chrom}\t{site.pos}\t.\t{site.ref}\t{site.alt}\t.\tPASS\t.\tGT"
            vcf.write(fixed_fields.encode() + _VCF_FIELDS[alt_counts & _CALL_MASK].tobytes() + b"\n")
    pysam.tabix_index(str(path), preset="vcf", force=True)
    return path


def _write_bcf(stem: Path, sample_ids: list[str], sites: pd.DataFrame, calls: Iterable[np.ndarray]) -> Path:
    vcf_path = _write_vcf(stem.with_name(f"{stem.name}_as_text"), sample_ids, sites, calls)
    path = stem.with_suffix(".bcf")
    pysam.bcftools.view("--no-version", "-Ob", "-o", str(path), str(vcf_path), catch_stdout=False)
    pysam.bcftools.index("--force", str(path))
    vcf_path.unlink()
    Path(f"{vcf_path}.tbi").unlink()
    return path


def _generate_variant_ids(sites: pd.DataFrame) -> list[str]:
    return [f"v{variant_index}" for variant_index in range(len(sites))]
