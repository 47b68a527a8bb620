"""The parameters of `raremap abc` and `raremap enformer`."""

from typing import Literal

from pydantic import Field

from raremap.params import Genome, Globs, Options, UserPath


class AbcParams(Options):
    """The parameters of `raremap abc` and `abc.nf`."""

    genome: Genome = Field(description="Genome build of every input: `GRCh37` or `GRCh38`.")
    genes: UserPath = Field(description="GTF file, BED file of genes with their strands, or ABC's `GeneList.txt`.")
    outdir: UserPath = Field(description="Output directory for `abc_links.tsv`.")
    atac: Globs | None = Field(
        None, description="Paths or globs of indexed ATAC-seq or DNase-seq BAM files, one per replicate."
    )
    h3k27ac: Globs | None = Field(
        None, description="Paths or globs of indexed H3K27ac BAM files. Without them, activity is accessibility alone."
    )
    peaks: UserPath | None = Field(
        None, description="narrowPeak or BED file of accessible peaks, which replaces peak calling."
    )
    elements: UserPath | None = Field(
        None, description="ABC's `EnhancerList.txt`, which replaces `atac`, `h3k27ac` and `peaks`."
    )
    blocklist: UserPath | None = Field(
        None, description="BED file of excluded regions. Elements from peaks that overlap one are removed."
    )
    hic: UserPath | None = Field(
        None,
        description="Average Hi-C at 5 kb, as ABC's directory or one table. Without it, contact is the power law.",
    )
    strongest_peaks: int = Field(
        150_000, ge=1, description="Number of peaks, by descending read count, whose summits become elements."
    )
    threshold: float = Field(0.02, ge=0, lt=1, description="Minimum ABC score of a link, exclusive.")


class DeltaOptions(Options):
    """The parameters that determine how Enformer runs on one shard."""

    batch_size: int = Field(2, ge=1, le=256, description="Number of sequences in one forward pass of the model.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="PyTorch device of the model. `auto` selects a GPU if one is available."
    )


class EnformerParams(DeltaOptions):
    """The parameters of `raremap enformer` and `enformer.nf`."""

    variants: UserPath = Field(description="VCF file, such as a run's `sites.vcf.gz`, or table of `chrom pos ref alt`.")
    fasta: UserPath = Field(description="FASTA file of the reference genome, uncompressed or bgzipped.")
    tracks: UserPath = Field(description="Table of the `index` and `description` of each human track to predict.")
    outdir: UserPath = Field(description="Output directory for `enformer_deltas.tsv.gz`.")
    model: str = Field(
        "EleutherAI/enformer-official-rough", description="Model name on the Hugging Face Hub, or a model directory."
    )
    variants_per_shard: int = Field(5000, ge=1, description="Maximum number of variants in one task.")
