"""Reuse of finished tasks in `work_dir`."""

import logging
import re
import shutil

import pytest
from faults import KILL_PROCESS, QUICK_STUDY, copy_pipeline, inject_fault, start_run
from studies import RunOutputs, read_oracle_table, run_study, write_table

from raremap import digests
from raremap.errors import InputError
from raremap.workflow.executor import start_executor

ANALYSIS_STEPS = ["annotate_genes", "screen_genes", "fit_weights", "test_genes"]
FINAL_STEPS = {"merge_results": 1, "write_results": 1}


def parse_task_counts(log):
    """Return the count of tasks that ran, for each step that ran any."""
    counts = {step: int(count) for step, count in re.findall(r"step (\w+): ran (\d+) of", log)}
    return {step: count for step, count in counts.items() if count}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("first")
    run_study(QUICK_STUDY, directory / "out", work_dir=directory / "work")
    return directory


@pytest.fixture
def rerun(first_run, tmp_path, caplog):
    """Return a function that repeats the first run with changes, on a copy of its work directory."""
    shutil.copytree(first_run / "work", tmp_path / "work")

    def run_with_changes(**changes):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "raremap.workflow.executor"):
            outputs = run_study(QUICK_STUDY | changes, tmp_path / "out", work_dir=tmp_path / "work")
        return outputs, parse_task_counts(caplog.text)

    return run_with_changes


def test_unchanged_rerun_runs_no_task(rerun, first_run):
    # The first rerun has another `outdir`, which `run.json` records.
    assert rerun()[1] == FINAL_STEPS
    outputs, task_counts = rerun()
    assert task_counts == {}
    assert outputs.read_text() == RunOutputs(first_run / "out").read_text()
    assert rerun(max_cpus=1)[1] == FINAL_STEPS


def test_new_trait_in_new_file_repeats_nothing_of_old_trait(rerun, tmp_path):
    phenotypes = read_oracle_table("phenotypes.tsv")
    path = write_table(phenotypes.assign(noise=phenotypes["level"].to_numpy()[::-1]), tmp_path / "more.tsv")
    changes = {"phenotypes": path, "trait": "noise,status"}
    outputs, task_counts = rerun(**changes)
    repeated_steps = ["read_phenotypes", "prepare_cohort", *ANALYSIS_STEPS, "read_common_variants"]
    assert task_counts == dict.fromkeys(repeated_steps, 1) | FINAL_STEPS
    assert outputs.read_text() == run_study(QUICK_STUDY | changes, tmp_path / "fresh").read_text()


def test_edited_input_repeats_only_dependent_steps(rerun, tmp_path):
    path = shutil.copy(QUICK_STUDY["annotations"], tmp_path)
    assert rerun(annotations=path)[1] == FINAL_STEPS
    annotations = read_oracle_table("annotations.tsv")
    write_table(annotations.assign(score0=annotations["score1"]), path)
    outputs, task_counts = rerun(annotations=path)
    assert {"read_annotations", *ANALYSIS_STEPS} <= set(task_counts)
    assert not {"extract_genotypes", "prepare_cohort"} & set(task_counts)
    assert outputs.read_text() == run_study(QUICK_STUDY, tmp_path / "fresh", annotations=path).read_text()


def test_changed_option_or_deleted_output_repeats_its_step(rerun, tmp_path):
    assert set(rerun(resamples=100)[1]) == {"finemap_genes", *FINAL_STEPS}
    [path] = (tmp_path / "work").rglob("tests")
    path.unlink()
    assert rerun(resamples=100)[1] == {"test_genes": 1}


def test_killed_run_continues_until_code_changes(first_run, tmp_path):
    pipeline = copy_pipeline(tmp_path)
    inject_fault(pipeline, "steps/test_genes.py", "test_genes", f"Path('fault').exists() and exec({KILL_PROCESS!r})")

    def run_verbosely():
        process = start_run(tmp_path, pipeline, arguments=["--verbose"], work_dir="work")
        _, log = process.communicate(timeout=600)
        return process.returncode, set(parse_task_counts(log))

    (tmp_path / "fault").touch()
    assert run_verbosely()[0] == 137
    (tmp_path / "fault").unlink()
    remaining_steps = {"test_genes", "read_common_variants", "condition_genes", "finemap_genes", *FINAL_STEPS}
    assert run_verbosely() == (0, remaining_steps)
    assert RunOutputs(tmp_path / "out").read_text() == RunOutputs(first_run / "out").read_text()
    with (pipeline / "bin" / "raremap" / "limits.py").open("a") as module:
        module.write("# An edit.\n")
    assert "extract_genotypes" in run_verbosely()[1]


def test_work_directory_is_private_and_exclusive(tmp_path):
    with start_executor(tmp_path, max_cpus=1, work_directory=tmp_path / "work") as executor:
        assert executor.directory.stat().st_mode & 0o077 == 0
        with pytest.raises(InputError, match="choose another 'work_dir'"):
            run_study(QUICK_STUDY, tmp_path / "out", work_dir=tmp_path / "work")


def test_large_file_identity_changes_with_unsampled_bytes(tmp_path):
    path = tmp_path / "genotypes.bed"
    with path.open("wb") as file:
        file.truncate(1 << 29)
    identity = digests.identify_user_file(path)
    sampled_digest = digests.compute_sampled_digest(path)
    with path.open("r+b") as file:
        file.seek(3 << 20)
        file.write(b"x")
    assert digests.identify_user_file(path) != identity
    assert digests.compute_sampled_digest(path) == sampled_digest
    with path.open("r+b") as file:
        file.write(b"x")
    assert digests.compute_sampled_digest(path) != sampled_digest
