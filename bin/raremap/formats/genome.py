"""Genome builds, and the normalised forms of contig names, alleles and variant keys. Variant positions are 1-based."""

import functools
import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from raremap.errors import InputFileError

Build = Literal["GRCh37", "GRCh38"]
# A file can be recognised as T2T-CHM13, but a study cannot be on it.
InferredBuild = Literal[Build, "T2T-CHM13"]
BUILD_NAMES: dict[str, Build] = {"grch37": "GRCh37", "hg19": "GRCh37", "grch38": "GRCh38", "hg38": "GRCh38"}
AUTOSOMES = tuple(map(str, range(1, 23)))
VARIANT_KEY = ["chrom", "pos", "ref", "alt"]

# fmt: off
CONTIG_LENGTHS: dict[Build, dict[str, int]] = {
    "GRCh37": dict(zip((*AUTOSOMES, "X"), (
        249250621, 243199373, 198022430, 191154276, 180915260, 171115067, 159138663, 146364022, 141213431, 135534747,
        135006516, 133851895, 115169878, 107349540, 102531392, 90354753, 81195210, 78077248, 59128983, 63025520,
        48129895, 51304566, 155270560), strict=True)),
    "GRCh38": dict(zip((*AUTOSOMES, "X"), (
        248956422, 242193529, 198295559, 190214555, 181538259, 170805979, 159345973, 145138636, 138394717, 133797422,
        135086622, 133275309, 114364328, 107043718, 101991189, 90338345, 83257441, 80373285, 58617616, 64444167,
        46709983, 50818468, 156040895), strict=True)),
}
_T2T_CONTIG_LENGTHS = dict(zip((*AUTOSOMES, "X"), (
    248387328, 242696752, 201105948, 193574945, 182045439, 172126628, 160567428, 146259331, 150617247, 134758134,
    135127769, 133324548, 113566686, 101161492, 99753195, 96330374, 84276897, 80542538, 61707364, 66210255,
    45090682, 51324926, 154259566), strict=True))
# fmt: on

# PLINK's numeric codes, and its names for the pseudo-autosomal regions.
_CONTIG_ALIASES = {"23": "X", "24": "Y", "25": "X", "26": "MT", "M": "MT", "XY": "X", "PAR1": "X", "PAR2": "X"}
# The RefSeq accessions of chromosomes 1 to 22, X and Y end in 01 to 24.
_REFSEQ_CHROMOSOME_PATTERN = re.compile(r"NC_0000(0[1-9]|1[0-9]|2[0-4])(?:\.[0-9]+)?")
_REFSEQ_MITOCHONDRION_ACCESSION = "NC_012920"
# The first and last base of X between its two pseudo-autosomal regions.
_X_NONPAR_BOUNDS = {"GRCh37": (2_699_521, 154_931_043), "GRCh38": (2_781_480, 155_701_382)}
# The phrases with which VEP, CADD, GENCODE and Ensembl state the build.
_HEADER_BUILD_PATTERN = re.compile(
    r'(?:assembly="|assembly version |## ?CADD |human genome \(|mapped to |genome-build )(GRCh3[78]|T2T-CHM13)',
    re.IGNORECASE,
)
_VARIANT_PATTERN = r"^(\w+?)[:_-](\d+)[:_-]([ACGTN]+)[:/>_-]([ACGTN]+)$"


@functools.cache
def normalise_contig_name(name: str) -> str:
    """Return the normalised form of a contig name: `2` for `chr02` or `NC_000002.12`, `X` for `23`, `MT` for `chrM`."""
    unprefixed_name = name.strip().upper().removeprefix("CHR").lstrip()
    if unprefixed_name.partition(".")[0] == _REFSEQ_MITOCHONDRION_ACCESSION:
        return "MT"
    if match := _REFSEQ_CHROMOSOME_PATTERN.fullmatch(unprefixed_name):
        unprefixed_name = match[1]
    unprefixed_name = re.sub(r"^0*([0-9]+)(\.0)?$", r"\1", unprefixed_name)
    return _CONTIG_ALIASES.get(unprefixed_name, unprefixed_name)


def normalise_contig_names(names: pd.Series) -> pd.Series:
    """Apply `normalise_contig_name` to a column."""
    codes, unique_names = pd.factorize(names)
    normalised_names = pd.array([normalise_contig_name(name) for name in unique_names], dtype="str")
    return pd.Series(normalised_names.take(codes), index=names.index)


def get_contig_sort_key(name: str) -> str:
    """Return a key that sorts 2 before 10, and numeric contig names before the others."""
    return name.zfill(3) if name.isdigit() else name


def sort_by_contig(table: pd.DataFrame, secondary_columns: list[str]) -> pd.DataFrame:
    """Sort `table` by its column `chrom` in genome order, and then by `secondary_columns`."""
    keyed_table = table.assign(contig_sort_key=table["chrom"].map(get_contig_sort_key))
    return keyed_table.sort_values(["contig_sort_key", *secondary_columns]).drop(columns="contig_sort_key")


def is_chromosome(name: str) -> bool:
    """Return whether `name` has the prefix `chr` or normalises to a human chromosome."""
    return name.lower().startswith("chr") or normalise_contig_name(name) in (*AUTOSOMES, "X", "Y", "MT")


def is_x_nonpar(chrom: pd.Series, pos: pd.Series, build: Build) -> np.ndarray:
    """Return whether each position is on X outside the pseudo-autosomal regions, where males are haploid."""
    first_position, last_position = _X_NONPAR_BOUNDS[build]
    return ((chrom == "X") & pos.between(first_position, last_position)).to_numpy()


def parse_contig_lengths(header: str) -> dict[str, int]:
    """Return the lengths in the `##contig` lines of a VCF header, by normalised contig name."""
    matches = re.findall(r"##contig=<ID=([^,>]+).*?length=(\d+)", header)
    return {normalise_contig_name(name): int(length) for name, length in matches}


def infer_build_from_lengths(contig_lengths: dict[str, int]) -> InferredBuild | None:
    """Return the first build in which any contig has the same length as in `contig_lengths`, or None."""
    for build, build_lengths in CONTIG_LENGTHS.items():
        if build_lengths.items() & contig_lengths.items():
            return build
    return "T2T-CHM13" if _T2T_CONTIG_LENGTHS.items() & contig_lengths.items() else None


def infer_build_from_header(header: str) -> InferredBuild | None:
    """Return the build that a file's header states or implies by its contig lengths, or None."""
    build_names = _HEADER_BUILD_PATTERN.findall(header)
    if build_names:
        # A GENCODE file that was lifted over states its source build first and its target build last.
        return BUILD_NAMES.get(build_names[-1].lower(), "T2T-CHM13")
    return infer_build_from_lengths(parse_contig_lengths(header))


def validate_build(path: Path, *, actual: InferredBuild | None, expected: Build) -> None:
    """Raise `InputFileError` if the build of the file is known and differs from `expected`."""
    if actual == "T2T-CHM13":
        raise InputFileError(path, f"it is on {actual}, which is not supported. Lift the file over to {expected}.")
    if actual not in (None, expected):
        raise InputFileError(
            path, f"it is on {actual}, not {expected}. Provide the file for {expected}, or correct the genome build."
        )


def validate_interval_bounds(path: Path, intervals: pd.DataFrame, build: Build) -> None:
    """Raise `InputFileError` if the `end` of an interval exceeds the length of its `chrom` in `build`.

    Half of the chromosomes are shorter in GRCh37 and half in GRCh38, so this usually detects a wrong build.
    """
    invalid_intervals = intervals[intervals["end"] > intervals["chrom"].map(CONTIG_LENGTHS[build])]
    if len(invalid_intervals):
        chrom, end = invalid_intervals[["chrom", "end"]].iloc[0]
        raise InputFileError(
            path, f"{chrom}:{end} is past the end of that chromosome in {build}. Check the genome build of the file."
        )


def is_allele(text: str) -> bool:
    """Return True for bases and for labels such as PLINK's `1` and `2`.

    Return False for `*`, `.`, `0`, breakends and symbolic alleles.
    """
    return text.isalnum() and text != "0"


def is_snv(variants: pd.DataFrame) -> np.ndarray:
    """Return whether both `ref` and `alt` of each variant have length 1."""
    return ((variants["ref"].str.len() == 1) & (variants["alt"].str.len() == 1)).to_numpy()


def trim_alleles(pos: int, ref: str, alt: str) -> tuple[int, str, str]:
    """Remove the common suffix and then the common prefix of two alleles, keeping at least one base of each."""
    while len(ref) > 1 and len(alt) > 1 and ref[-1] == alt[-1]:
        ref = ref[:-1]
        alt = alt[:-1]
    while len(ref) > 1 and len(alt) > 1 and ref[0] == alt[0]:
        pos += 1
        ref = ref[1:]
        alt = alt[1:]
    return pos, ref, alt


def uppercase_bases(alleles: pd.Series) -> pd.Series:
    """Convert bases to upper case. Labels keep their case, since PLINK's simulated `D` and `d` are distinct alleles."""
    uppercase_alleles = alleles.str.upper()
    if uppercase_alleles.equals(alleles):
        return uppercase_alleles
    return uppercase_alleles.where(uppercase_alleles.str.fullmatch("[ACGTN,]+"), alleles)


def sort_snv_alleles(variants: pd.DataFrame) -> pd.DataFrame:
    """Return the variant keys with each SNV's alleles in alphabetical order, so that swapped REF and ALT match."""
    ref = variants["ref"]
    alt = variants["alt"]
    needs_swap = is_snv(variants) & (ref > alt).to_numpy()
    return variants[["chrom", "pos"]].assign(ref=ref.where(~needs_swap, alt), alt=alt.where(~needs_swap, ref))


def build_variant_keys(chrom: pd.Series, pos: np.ndarray, ref: pd.Series, alt: pd.Series) -> pd.DataFrame:
    """Return `chrom pos ref alt` as in the genotype store: normalised contigs and trimmed, upper-case alleles."""
    keys = pd.DataFrame(
        {"chrom": normalise_contig_names(chrom), "pos": pos, "ref": uppercase_bases(ref), "alt": uppercase_bases(alt)}
    )
    needs_trimming = ((keys["ref"].str.len() > 1) & (keys["alt"].str.len() > 1)).to_numpy()
    if needs_trimming.any():
        allele_columns = ["pos", "ref", "alt"]
        trimmed_rows = [trim_alleles(*row) for row in keys.loc[needs_trimming, allele_columns].to_numpy()]
        for column_index, name in enumerate(allele_columns):
            keys.loc[needs_trimming, name] = [row[column_index] for row in trimmed_rows]
    return keys


def parse_variant(name: str) -> tuple[str, int, str, str]:
    """Return the normalised key of a variant name such as `chrom:pos:ref:alt`, or raise `ValueError`."""
    match = re.fullmatch(_VARIANT_PATTERN, name.upper())
    if match is None:
        raise ValueError(f"'{name}' is not a variant. Write it as chrom:pos:ref:alt, such as 19:44908684:T:C")
    chrom, pos, ref, alt = match.groups()
    return normalise_contig_name(chrom), *trim_alleles(int(pos), ref, alt)


def parse_variants(names: pd.Series) -> pd.DataFrame:
    """Return the normalised keys of variant names, indexed like `names`. Names of any other form are omitted."""
    parts = names.str.upper().str.extract(_VARIANT_PATTERN).dropna()
    positions = parts[1].astype("int64").to_numpy()
    return build_variant_keys(parts[0], positions, parts[2], parts[3])


def format_variant_names(variants: pd.DataFrame) -> pd.Series:
    """Return the name `chrom:pos:ref:alt` of each variant."""
    return variants["chrom"] + ":" + variants["pos"].astype("str") + ":" + variants["ref"] + ":" + variants["alt"]
