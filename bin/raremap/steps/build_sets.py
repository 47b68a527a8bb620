"""Converts one group's files into genes with intervals or with lists of variants."""

import json
from pathlib import Path

from raremap.diagnostics import Diagnostics
from raremap.digests import compute_sampled_digest
from raremap.params import SetOptions
from raremap.steps.outputs import Output, save_output
from raremap.variant_sets.groups import read_group
from raremap.variant_sets.samplesheet import Group


def build_sets(
    options: SetOptions,
    *,
    definition: Group,
    group_files: list[Path],
    file_counts: list[int] | None = None,
    chain: Path | None = None,
    gene_model: Path | None = None,
    selected_genes: list[str] | None = None,
    output_directory: Path,
) -> list[Output]:
    """Write the group's `sets`, limited to any `selected_genes`, and the digests of its files.

    `file_counts` holds the count of `group_files` that each entry of `definition.files` matched, by default 1.
    """
    diagnostics = Diagnostics()
    sets = read_group(
        definition,
        group_files,
        options,
        file_counts=file_counts,
        chain=chain,
        gene_model=gene_model,
        diagnostics=diagnostics,
    )
    if selected_genes is not None:
        sets = sets.select_genes(selected_genes)
    digests_path = output_directory / "group_digests"
    digests_path.write_text(json.dumps(compute_group_digests(definition, group_files)))
    return [
        save_output(sets, output_directory, "sets"),
        save_output(diagnostics, output_directory, "diagnostics"),
        Output("group_digests", digests_path),
    ]


def compute_group_digests(group: Group, paths: list[Path]) -> dict[str, list[str]]:
    """Return the group's entry among the input digests of `run.json`."""
    return {f"group {group.name}": list(map(compute_sampled_digest, paths))}
