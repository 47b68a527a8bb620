"""Joins the shards' predictions into one table."""

from pathlib import Path

from xopen import xopen

from raremap.formats.archive import load_record
from raremap.prediction.shards import DeltaShard
from raremap.steps.outputs import Output


def join_deltas(*, deltas: list[Path], output_directory: Path) -> list[Output]:
    """Write the `deltas` of all shards as one annotation table, holding one shard in memory at a time."""
    table_path = output_directory / "enformer_deltas.tsv.gz"
    with xopen(table_path, "wt", threads=0) as file:
        # A shard's file name starts with its zero-padded index.
        for path in sorted(deltas, key=lambda path: path.name):
            shard = load_record(DeltaShard, path)
            is_first = shard.shard_index == 0
            if is_first and shard.build:
                file.write(f"##genome-build {shard.build}\n")
            shard.variants.to_csv(file, sep="\t", index=False, header=is_first, float_format="%.5g")
    return [Output("deltas", table_path)]
