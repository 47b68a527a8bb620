"""`raremap abc` and `raremap enformer`: their tasks, in order and in this process.

`workflows/predict_abc_links.nf` and `workflows/predict_enformer_deltas.nf` connect the same tasks for Nextflow.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from raremap.errors import translate_failures
from raremap.paths import expand_globs
from raremap.prediction.options import AbcParams, DeltaOptions, EnformerParams
from raremap.prediction.reads import BAM_INDEX_SUFFIXES
from raremap.prediction.shards import PREDICTED_SHARD_SUFFIX
from raremap.progress import log_progress
from raremap.workflow.output_directory import OutputDirectory, claim_output_directory
from raremap.workflow.pool import count_available_cpus
from raremap.workflow.task import Manifest, Task, run_task
from raremap.workflow.versions import write_software_versions

_SHARD_DIRECTORY_NAME = "enformer_shards"


def publish_abc_links(params: AbcParams) -> Path:
    """Publish the links, and the peaks if they are called. Return the path of the links."""
    atac = _list_bam_paths(params.atac)
    h3k27ac = _list_bam_paths(params.h3k27ac)
    needs_peak_calling = bool(atac) and not (params.peaks or params.elements)
    output_sets = ["abc_peaks", "abc_links"] if needs_peak_calling else ["abc_links"]
    input_paths = [*atac, *h3k27ac, params.genes, params.peaks, params.elements, params.blocklist, params.hic]
    options = params.model_dump(mode="json")
    read_inputs: dict[str, Path | list[Path]] = {"genes": params.genes, "atac": atac, "h3k27ac": h3k27ac}
    with claim_output_directory(params.outdir, "abc", output_sets, input_paths) as output:
        manifests = []
        peaks = params.peaks
        if needs_peak_calling:
            peaks_manifest = _run_scratch_task(Task("call_peaks", options, read_inputs), output)
            manifests.append(peaks_manifest)
            peaks = peaks_manifest.get_path("peaks")
            # Peak calling takes hours, so its result is published even if the next step fails.
            shutil.copy(peaks, output.staging_directory)
            output.publish_outputs()
            # A publication replaces all of the previous one.
            shutil.copy(peaks, output.staging_directory)
        other_inputs = {"peaks": peaks, "elements": params.elements, "blocklist": params.blocklist, "hic": params.hic}
        links_manifest = _run_scratch_task(Task("predict_links", options, {**read_inputs, **other_inputs}), output)
        _print_summary(links_manifest)
        links_path = links_manifest.get_path("links")
        _publish_table(links_path, [*manifests, links_manifest], output)
    return params.outdir / links_path.name


def publish_enformer_deltas(params: EnformerParams) -> Path:
    """Publish the deltas and return their path. Predicted shards stay in `outdir`, where a later run reuses them."""
    input_paths = [params.variants, params.fasta, params.tracks]
    local_model = Path(params.model) if Path(params.model).is_dir() else None
    plan_options = params.model_dump(mode="json") | {"uses_hub_cache": True}
    plan_inputs = {"variants": params.variants, "fasta": params.fasta, "tracks": params.tracks, "model": local_model}
    with claim_output_directory(params.outdir, "enformer", ["enformer"], input_paths) as output:
        plan = _run_scratch_task(Task("plan_enformer", plan_options, plan_inputs), output)
        _print_summary(plan)
        shard_directory = params.outdir / _SHARD_DIRECTORY_NAME
        shard_directory.mkdir(exist_ok=True)
        shards = plan.select_outputs("shard")
        delta_paths = {
            shard.path: shard_directory / shard.path.with_suffix(PREDICTED_SHARD_SUFFIX).name for shard in shards
        }
        pending_shards = [shard for shard in shards if not delta_paths[shard.path].exists()]
        print(f"Shards that are already done: {len(shards) - len(pending_shards):,}.", flush=True)

        manifests = [plan]
        delta_options = params.model_dump(mode="json", include=set(DeltaOptions.model_fields))
        model = local_model or plan.get_path("model")
        for shard in log_progress(pending_shards, "Enformer shards"):
            inputs = {"shard": shard.path, "fasta": params.fasta, "model": model}
            task = Task("predict_deltas", delta_options, inputs, shard.meta)
            manifest = _run_scratch_task(task, output, thread_count=count_available_cpus())
            manifest.get_path("deltas").replace(delta_paths[shard.path])
            manifests.append(manifest)

        join_manifest = _run_scratch_task(Task("join_deltas", inputs={"deltas": list(delta_paths.values())}), output)
        table_path = join_manifest.get_path("deltas")
        _publish_table(table_path, [*manifests, join_manifest], output)
    return params.outdir / table_path.name


def _list_bam_paths(patterns: str | None) -> list[Path]:
    """Return the paths that match `patterns`, without indexes, which htslib finds in each BAM file's directory."""
    paths = expand_globs(patterns) if patterns else []
    return [path for path in paths if path.suffix not in BAM_INDEX_SUFFIXES]


def _run_scratch_task(task: Task, output: OutputDirectory, *, thread_count: int = 1) -> Manifest:
    """Run `task` in a new subdirectory of the scratch directory."""
    directory_name = "_".join([task.step, *map(str, task.meta.values())])
    with translate_failures(task.step):
        return run_task(task, output.scratch_directory / directory_name, thread_count=thread_count)


def _print_summary(manifest: Manifest) -> None:
    print(manifest.get_path("summary").read_text(), end="", flush=True)


def _publish_table(table_path: Path, manifests: Iterable[Manifest], output: OutputDirectory) -> None:
    """Publish the staged files, the command's final table, and the software versions of its tasks."""
    table_path.replace(output.staging_directory / table_path.name)
    versions_path = output.staging_directory / "pipeline_info" / f"{output.command}_software_versions.yml"
    write_software_versions([manifest.environment for manifest in manifests], versions_path)
    output.publish_outputs()
