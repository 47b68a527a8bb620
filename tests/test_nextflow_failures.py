"""The output directory, errors and failing tasks under `nextflow run`."""

import json
import shutil

import pytest
import yaml
from faults import KILL_PROCESS, QUICK_STUDY, copy_pipeline, inject_fault, list_files
from studies import ORACLE, Results, nextflow, params_file, run_study

from raremap.workflow.output_directory import OUTPUT_PATTERNS, claim_output_directory

NEXTFLOW_LOGS = OUTPUT_PATTERNS["nextflow_logs"]


def test_executors_replace_each_others_results_despite_killed_tasks(oracle_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    output_directory = tmp_path / "results"
    run_study(QUICK_STUDY, output_directory, sites_only=True)
    (output_directory / "notes.txt").write_text("user")
    pipeline = copy_pipeline(tmp_path)
    inject_fault(pipeline, "steps/finemap.py", "finemap_gene", KILL_PROCESS)
    inject_fault(pipeline, "report/page.py", "write_report", KILL_PROCESS)
    (tmp_path / "site.config").write_text(
        "params.config_profile_description = 'A site'\nparams.storage_key = 'SECRET'\n"
    )
    arguments = [*params_file(tmp_path, ORACLE | {"trait": "status"}), "-c", "site.config", "--html_report", "true"]
    output, _ = nextflow(tmp_path, *arguments, pipeline=pipeline, outdir="~/results")

    results = Results(output_directory)
    assert oracle_run.text().startswith(results.text())
    assert list_files(output_directory) == sorted([*OUTPUT_PATTERNS["tables"], *NEXTFLOW_LOGS, "notes.txt"])
    assert "fine-mapping failed for 'status / microglia / GENE00001'" in output
    assert "report.html could not be written (its process was killed" in output
    assert not any("SECRET" in path.read_text() for path in tmp_path.glob("work/*/*/.command.sh"))
    assert json.loads(results.text("run.json"))["params"]["outdir"] == str(output_directory)
    steps = yaml.safe_load(results.text("pipeline_info/software_versions.yml"))["steps"]
    assert {"check", "extract", "fit", "test", "report"} <= {step["step"] for step in steps if step["numpy"]}

    run_study(QUICK_STUDY, output_directory)
    assert list_files(output_directory) == sorted([*OUTPUT_PATTERNS["tables"], "notes.txt"])


def test_input_named_like_output_refused_before_any_task(tmp_path):
    (tmp_path / "out").mkdir()
    phenotypes = shutil.copy(ORACLE["phenotypes"], tmp_path / "out" / "samples.tsv")
    arguments = params_file(tmp_path, ORACLE | {"phenotypes": str(phenotypes)})
    output, task_counts = nextflow(tmp_path, *arguments, succeeds=False)
    assert "samples.tsv: this input would be overwritten" in output
    assert not task_counts


def test_lock_of_local_run_excludes_nextflow(tmp_path):
    with claim_output_directory(tmp_path / "out", "study", ["tables"]):
        output, task_counts = nextflow(tmp_path, *params_file(tmp_path, ORACLE), succeeds=False)
    assert "another run is writing here" in output
    assert not task_counts


def test_input_error_shown_last_with_user_path(tmp_path):
    output, _ = nextflow(tmp_path, *params_file(tmp_path, ORACLE | {"trait": "staus"}), succeeds=False)
    assert output.splitlines()[-1].startswith(f"error: {ORACLE['phenotypes']}: ")
    assert output.endswith("Did you mean 'status'?\n")


@pytest.mark.parametrize("mode", ["copy", "rellink"])
def test_failed_publication_restores_previous_results(mode, tmp_path):
    """The second publication fails at its last move, because a directory has the name `genes.tsv`."""
    pipeline = copy_pipeline(tmp_path)
    (tmp_path / "old").write_text("old")
    (tmp_path / "new").write_text("new")
    (pipeline / "publish.nf").write_text("""
        include { claimOutputDirectory ; publishOutputs } from './modules/output_directory'
        workflow {
            def claim = claimOutputDirectory('study', ['sites'], [])
            publishOutputs(claim, ['summary.txt': file('old'), 'qc/pcs.tsv': file('old')])
            claim.directory.resolve('genes.tsv/user').mkdirs()
            publishOutputs(claim, ['genes.tsv': file('new'), 'summary.txt': file('new'), 'samples.tsv': 'new'])
        }
    """)
    output, _ = nextflow(tmp_path, "--publish_dir_mode", mode, pipeline=pipeline / "publish.nf", succeeds=False)
    assert "The previous results are unchanged" in output
    names = set(list_files(tmp_path / "out")) - set(NEXTFLOW_LOGS)
    assert {name: (tmp_path / "out" / name).read_text() for name in names} == {
        "summary.txt": "old",
        "qc/pcs.tsv": "old",
    }
    assert (tmp_path / "out" / "summary.txt").is_symlink() == (mode == "rellink")
