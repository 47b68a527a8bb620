"""Predicts one shard's variant effects with Enformer."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from raremap.formats.archive import load_record
from raremap.numerics.device import select_device
from raremap.prediction.enformer import compute_deltas, load_model
from raremap.prediction.options import DeltaOptions
from raremap.prediction.sequences import ReferenceGenome
from raremap.prediction.shards import PREDICTED_SHARD_SUFFIX, DeltaShard
from raremap.steps.outputs import Output, save_output


def predict_deltas(
    options: DeltaOptions,
    *,
    shard: Path,
    fasta: Path,
    fasta_fai: Path | None = None,
    fasta_gzi: Path | None = None,
    model: Path,
    thread_count: int,
    output_directory: Path,
) -> list[Output]:
    """Write the `deltas`: the shard with a column for each track, under the shard's file name with a new suffix."""
    torch.set_num_threads(thread_count)
    network = load_model(model, select_device(options.device))
    reference = ReferenceGenome(fasta, fai_path=fasta_fai, gzi_path=fasta_gzi)
    record = load_record(DeltaShard, shard)
    track_indices = np.array(list(record.tracks.values()))
    deltas = compute_deltas(
        network, reference, record.variants, track_indices=track_indices, batch_size=options.batch_size
    )
    predicted_variants = record.variants.join(pd.DataFrame(deltas, columns=list(record.tracks)))
    file_name = shard.with_suffix(PREDICTED_SHARD_SUFFIX).name
    return [save_output(replace(record, variants=predicted_variants), output_directory, "deltas", file_name=file_name)]
