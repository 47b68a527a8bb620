"""Small inputs for ABC and Enformer. As a script, it writes them to a directory for the nf-tests."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pysam

from raremap.formats.archive import save_record
from raremap.formats.genome import CONTIG_LENGTHS
from raremap.prediction.shards import DeltaShard

_READ_LENGTH = 50
_REVERSE_STRAND_FLAG = 16


@dataclass
class EnformerInputs:
    params: dict[str, str]
    model: Any
    chromosome: str
    """The upper-case bases of the reference genome's only chromosome."""


def write_bam(path, sites, rng, build="GRCh38"):
    """Write `read_count` reads near each `chrom pos` of `sites`, and 20 background reads within 9 kb of it."""
    contig_lengths = CONTIG_LENGTHS[build]
    contigs = list(contig_lengths)
    reads = []
    for chrom, pos, read_count in sites[["chrom", "pos", "read_count"]].itertuples(index=False):
        peak_starts = rng.normal(pos - _READ_LENGTH / 2, 40, read_count)
        background_starts = rng.uniform(pos - 9000, pos + 9000, 20)
        reads += [(contigs.index(chrom), int(start)) for start in [*peak_starts, *background_starts] if start >= 0]
    names = [f"chr{contig}" for contig in contigs]
    with pysam.AlignmentFile(path, "wb", reference_names=names, reference_lengths=list(contig_lengths.values())) as bam:
        for read_index, (contig_index, start) in enumerate(sorted(reads)):
            flag = _REVERSE_STRAND_FLAG * (read_index % 2)
            alignment = f"{names[contig_index]}\t{start + 1}\t60\t{_READ_LENGTH}M"
            line = f"r{read_index}\t{flag}\t{alignment}\t*\t0\t0\t{'A' * _READ_LENGTH}\t*"
            bam.write(pysam.AlignedSegment.fromstring(line, bam.header))
    pysam.index(str(path))
    return str(path)


def write_abc_inputs(directory, enhancers):
    """Write genes, reads and `atac.narrowPeak` for `enhancers` (`chrom start end gene`), and return ABC's parameters.

    Each enhancer has its gene's TSS 20 kb downstream, and an accessible site without H3K27ac 80 kb downstream.
    """
    rng = np.random.default_rng(1)
    chrom = enhancers["chrom"]
    midpoints = (enhancers["start"] + enhancers["end"]) // 2
    genes = pd.DataFrame({"chrom": chrom, "start": midpoints + 20_000, "end": midpoints + 30_000})
    genes = genes.assign(name=enhancers["gene"], score=0, strand="+")
    genes.to_csv(directory / "genes.bed", sep="\t", header=False, index=False)
    active_sites = pd.DataFrame({"chrom": [*chrom, *chrom], "pos": [*midpoints, *genes["start"]], "read_count": 300})
    inactive_sites = pd.DataFrame({"chrom": chrom, "pos": midpoints + 80_000, "read_count": 60})
    sites = pd.concat([active_sites, inactive_sites])
    peaks = sites[["chrom"]].assign(start=sites["pos"] - 100, end=sites["pos"] + 300)
    peaks = peaks.assign(name=".", score=0, strand=".", signal=1, log_p=1, log_q=1, summit=100)
    peaks.to_csv(directory / "atac.narrowPeak", sep="\t", header=False, index=False)
    return {
        "genome": "GRCh38",
        "genes": str(directory / "genes.bed"),
        "atac": write_bam(directory / "atac.bam", sites, rng),
        "h3k27ac": write_bam(directory / "h3k27ac.bam", active_sites, rng),
    }


def write_enformer_inputs(directory):
    """Write a random model, a random chromosome, two tracks, and variants in the centre and at both ends."""
    model = _create_random_model()
    model.save_pretrained(directory / "model", safe_serialization=False)
    letter_probabilities = [0.2] * 4 + [0.049] * 4 + [0.004]
    bases = "".join(np.random.default_rng(2).choice(list("ACGTacgtN"), 230_000, p=letter_probabilities))
    (directory / "genome.fa").write_text(f">chr1\n{bases}\n")
    chromosome = bases.upper()
    substitutions = {"A": "C", "C": "G", "G": "T", "T": "A"}
    snvs = [(pos, chromosome[pos - 1], substitutions[chromosome[pos - 1]]) for pos in (1, 115_000, 230_000)]
    insertion = (115_000, chromosome[114_999], chromosome[114_999] + "GATTACA")
    deletion = (229_990, chromosome[229_989:229_995], chromosome[229_989])
    variants = pd.DataFrame([*snvs, insertion, deletion], columns=["pos", "ref", "alt"]).assign(chrom="1")
    variants.to_csv(directory / "variants.tsv", sep="\t", index=False)
    (directory / "tracks.csv").write_text("index,description\n4,CHIP:SPI1\n1,DNASE:CD14+ monocyte\n")
    file_names = {"variants": "variants.tsv", "fasta": "genome.fa", "tracks": "tracks.csv", "model": "model"}
    params = {name: str(directory / file_name) for name, file_name in file_names.items()}
    return EnformerInputs(params, model.eval(), chromosome)


def _create_random_model():
    """Return a small model of Enformer's architecture, with weights large enough for a variant to have an effect."""
    import torch
    from enformer_pytorch import Enformer

    torch.manual_seed(0)
    model = Enformer.from_hparams(
        dim=12, depth=1, heads=1, output_heads={"human": 6}, attn_dim_key=8, dim_divisible_by=2
    )
    with torch.no_grad():
        for weights in model.parameters():
            if weights.dim() > 1:
                torch.nn.init.normal_(weights, std=1.3 * weights[0].numel() ** -0.5)
    return model


def compute_expected_deltas(inputs, *, pos, ref, alt, track_indices):
    """Return one variant's deltas, computed through enformer_pytorch alone."""
    alt_chromosome = inputs.chromosome[: pos - 1] + alt + inputs.chromosome[pos - 1 + len(ref) :]
    ref_sums = _predict_central_sums(inputs.model, inputs.chromosome, pos, track_indices)
    alt_sums = _predict_central_sums(inputs.model, alt_chromosome, pos, track_indices)
    return alt_sums - ref_sums


def _predict_central_sums(model, chromosome, pos, track_indices):
    """Sum each track over the 32 central bins of the 196,608-base window centred on the 1-based `pos`."""
    import torch
    from enformer_pytorch import str_to_one_hot

    padded = "N" * 98_304 + chromosome + "N" * 98_400
    with torch.no_grad():
        predictions = model(str_to_one_hot(padded[pos - 1 : pos - 1 + 196_608]))["human"]
    assert predictions.shape == (896, 6)
    return predictions[432:464, track_indices].double().sum(dim=0).numpy()


def write_unpredicted_shard(directory, inputs):
    """Write a shard of one SNV and one insertion, and a table of their expected deltas."""
    pos = 115_000
    tracks = {"enformer_delta_1": 1, "enformer_delta_4": 4}
    ref = inputs.chromosome[pos - 1]
    alts = ["C" if ref == "A" else "A", ref + "GATTACA"]
    variants = pd.DataFrame({"chrom": "1", "pos": pos, "ref": ref, "alt": alts})
    save_record(DeltaShard(0, None, tracks, variants), directory / "s0.shard")
    track_indices = list(tracks.values())
    deltas = [compute_expected_deltas(inputs, pos=pos, ref=ref, alt=alt, track_indices=track_indices) for alt in alts]
    variants[list(tracks)] = np.array(deltas)
    variants.to_csv(directory / "expected_deltas.tsv", sep="\t", index=False)


def write_predicted_shards(directory):
    """Write two shards with one variant each and arbitrary deltas."""
    for index, (chrom, delta) in enumerate([("2", 0.123456789), ("10", -2.5)]):
        variants = pd.DataFrame({"chrom": [chrom], "pos": 100, "ref": "A", "alt": "G", "enformer_delta_1": delta})
        save_record(DeltaShard(index, "GRCh38", {"enformer_delta_1": 1}, variants), directory / f"s{index}.deltas")


def write_nf_test_inputs(directory):
    enhancers = pd.DataFrame({"chrom": ["1"], "start": 1_000_000, "end": 1_000_500, "gene": "PLANTED"})
    write_abc_inputs(directory, enhancers)
    write_unpredicted_shard(directory, write_enformer_inputs(directory))
    write_predicted_shards(directory)


if __name__ == "__main__":
    write_nf_test_inputs(Path(sys.argv[1]))
