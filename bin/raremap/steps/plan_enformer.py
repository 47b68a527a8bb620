"""Validates the variants, downloads the model, and partitions the variants into shards."""

import hashlib
import json
from pathlib import Path

import pandas as pd

from raremap.digests import compute_digest
from raremap.formats.archive import FORMAT_VERSION
from raremap.prediction.options import EnformerParams
from raremap.prediction.sequences import ReferenceGenome
from raremap.prediction.shards import DeltaShard, read_tracks, read_variants
from raremap.steps.outputs import Output, save_output

_SHARD_DIGEST_LENGTH = 20
_FLOPS_PER_TERAFLOP = 1e12
_SECONDS_PER_HOUR = 3600
_GPU_TERAFLOPS_PER_SECOND = 10
_CORE_TERAFLOPS_PER_SECOND = 0.1


def plan_enformer(
    options: EnformerParams,
    *,
    variants: Path,
    fasta: Path,
    fasta_fai: Path | None = None,
    fasta_gzi: Path | None = None,
    tracks: Path,
    model: Path | None,
    uses_hub_cache: bool = False,
    output_directory: Path,
) -> list[Output]:
    """Write each `shard` and a `summary` of their cost. Without a `model` directory, download `options.model`.

    A shard's file name has its index and a digest of everything that its deltas depend on, so a predicted shard is
    reused only for the same inputs. With `uses_hub_cache`, the output `model` is a symbolic link into the Hugging Face
    cache, which outlasts the run but which tasks on other machines cannot read.
    """
    reference = ReferenceGenome(fasta, fai_path=fasta_fai, gzi_path=fasta_gzi)
    variant_table, excluded_count = read_variants(variants)
    reference.validate_ref_alleles(variant_table)
    # PyTorch takes seconds to import, so the variants are validated first.
    from raremap.prediction import enformer

    outputs = []
    if model is None:
        model = output_directory / "model"
        if uses_hub_cache:
            model.symlink_to(enformer.download_model(options.model, None).absolute())
        else:
            enformer.download_model(options.model, model)
        outputs.append(Output("model", model))
    config = enformer.read_config(model)
    track_indices = read_tracks(tracks, config.output_heads["human"])

    model_paths = sorted(path for path in model.iterdir() if path.is_file())
    file_digests = [compute_digest(path) for path in (fasta, *model_paths)]
    common_inputs = json.dumps([FORMAT_VERSION, enformer.CENTRAL_BIN_COUNT, track_indices, file_digests])
    shard_starts = range(0, len(variant_table), options.variants_per_shard)
    for shard_index, start in enumerate(shard_starts):
        shard_variants = variant_table[start : start + options.variants_per_shard]
        digest = hashlib.sha256((common_inputs + shard_variants.to_csv(index=False)).encode()).hexdigest()
        file_name = f"s{shard_index:07}.{digest[:_SHARD_DIGEST_LENGTH]}.shard"
        shard = DeltaShard(shard_index, reference.build, track_indices, shard_variants)
        outputs.append(save_output(shard, output_directory, "shard", file_name=file_name, shard_index=shard_index))

    summary_path = output_directory / "summary.txt"
    summary_path.write_text(
        f"Variants: {len(variant_table):,}, without {excluded_count:,} whose alleles are not bases. "
        f"Shards: {len(shard_starts):,}.\n{_format_cost(variant_table, enformer.count_flops(config))}\n"
    )
    return [*outputs, Output("summary", summary_path)]


def _format_cost(variants: pd.DataFrame, flops_per_pass: int) -> str:
    """Return the count and expected duration of the forward passes: one for each ALT allele and each position."""
    pass_count = len(variants) + len(variants[["chrom", "pos"]].drop_duplicates())
    teraflops = pass_count * flops_per_pass / _FLOPS_PER_TERAFLOP
    gpu_hours = teraflops / _SECONDS_PER_HOUR / _GPU_TERAFLOPS_PER_SECOND
    core_hours = teraflops / _SECONDS_PER_HOUR / _CORE_TERAFLOPS_PER_SECOND
    return (
        f"Passes of the model: {pass_count:,}. "
        f"Expect {gpu_hours:,.1f} hours on a GPU that does {_GPU_TERAFLOPS_PER_SECOND} TFLOP/s, "
        f"or {core_hours:,.1f} on a core that does {_CORE_TERAFLOPS_PER_SECOND}."
    )
