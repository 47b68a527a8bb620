"""Enformer's input sequences: windows of a reference genome, with or without an ALT allele."""

from pathlib import Path

import numpy as np
import pandas as pd
import pysam

from raremap.errors import InputFileError, format_values
from raremap.formats.genome import format_variant_names, infer_build_from_lengths, normalise_contig_name

SEQUENCE_LENGTH = 196_608
_BGZIP_SUFFIXES = (".gz", ".bgz")
# The row of each byte value. Any letter other than A, C, G and T is all zeros.
_ONE_HOT_ROWS = (np.arange(256)[:, None] == np.frombuffer(b"ACGT", np.uint8)).astype(np.float32)


class ReferenceGenome:
    """An open FASTA file, addressed by normalised contig names.

    Without `fai_path`, or a bgzipped file's `gzi_path`, htslib finds or builds the indexes in the directory of `path`.
    """

    def __init__(self, path: Path, *, fai_path: Path | None = None, gzi_path: Path | None = None) -> None:
        self.path = path
        has_indexes = fai_path is not None and (gzi_path is not None or path.suffix not in _BGZIP_SUFFIXES)
        fai_name = str(fai_path) if has_indexes else None
        gzi_name = str(gzi_path) if has_indexes and gzi_path else None
        pysam.set_verbosity(0)
        try:
            self._fasta = pysam.FastaFile(str(path), filepath_index=fai_name, filepath_index_compressed=gzi_name)
        except OSError, ValueError:
            problem = "the file cannot be read as FASTA. Check the path; unzip or bgzip it, and run samtools faidx."
            raise InputFileError(path, problem) from None
        self._fasta_contigs = {normalise_contig_name(name): name for name in self._fasta.references}
        self.build = infer_build_from_lengths(dict(zip(self._fasta_contigs, self._fasta.lengths, strict=False)))

    def fetch_bases(self, chrom: str, start: int, end: int) -> str:
        """Return the upper-case bases of a 0-based, half-open interval, padded with N beyond the chromosome's ends."""
        bases = self._fasta.fetch(self._fasta_contigs[chrom], max(start, 0), end).upper()
        left_padding = "N" * max(-start, 0)
        return (left_padding + bases).ljust(end - start, "N")

    def validate_ref_alleles(self, variants: pd.DataFrame) -> None:
        """Raise `InputFileError` unless the genome has each variant's `ref` at its 1-based `pos`."""
        missing_chromosomes = sorted(set(variants["chrom"]) - set(self._fasta_contigs))
        if missing_chromosomes:
            problem = f"the file has no chromosome {format_values(missing_chromosomes)}. Use the complete reference."
            raise InputFileError(self.path, problem)
        is_mismatch = [
            self.fetch_bases(chrom, pos - 1, pos - 1 + len(ref)) != ref
            for chrom, pos, ref in variants[["chrom", "pos", "ref"]].itertuples(index=False)
        ]
        mismatches = variants[is_mismatch]
        if not mismatches.empty:
            raise InputFileError(
                self.path,
                f"REF differs from this reference in {len(mismatches):,} of {len(variants):,} variants: "
                f"{format_values(format_variant_names(mismatches))}. "
                "Check the build, and that REF and ALT are not swapped.",
            )

    def encode_window(self, chrom: str, pos: int, *, ref: str, alt: str) -> np.ndarray:
        """Return the one-hot sequence, of shape (SEQUENCE_LENGTH, 4), in which `alt` replaces `ref`.

        The 1-based `pos` is at index `SEQUENCE_LENGTH // 2`, so an indel shifts only the bases to its right.
        """
        flank_length = SEQUENCE_LENGTH // 2
        ref_start = pos - 1
        ref_end = ref_start + len(ref)
        left_flank = self.fetch_bases(chrom, ref_start - flank_length, ref_start)
        right_flank = self.fetch_bases(chrom, ref_end, ref_end + flank_length)
        sequence = (left_flank + alt + right_flank)[:SEQUENCE_LENGTH]
        return _ONE_HOT_ROWS[np.frombuffer(sequence.encode(), np.uint8)]
