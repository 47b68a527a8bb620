"""Process directives as Nextflow resolves them for each executor. Only the local executor runs a task."""

import json

import pytest
from studies import ROOT, run_nextflow

# Resolves each case in `cases.json` with TaskConfig, the class from which executors read a task's directives.
WORKFLOW = """
process START_LOCAL_EXECUTOR {
    script:
    'true'
}

def resolveDirectives(processScope, testCase) {
    def directives = processScope.findAll { name, _value -> !name.startsWith('with') }
    testCase.labels.each { label -> directives.putAll(processScope["withLabel:${label}".toString()]) }
    def taskConfig = new nextflow.processor.TaskConfig(directives + testCase.task)
    taskConfig.setContext([params: [disk_size: params.disk_size, gpu_type: testCase.gpu_type]])
    return [
        machine_type: taskConfig.getMachineType(),
        accelerator_type: taskConfig.getAccelerator()?.type,
        disk_gb: taskConfig.getDisk()?.toGiga(),
        error_strategy: taskConfig.getErrorStrategy().toString(),
    ]
}

workflow {
    START_LOCAL_EXECUTOR()
    def config = nextflow.Global.session.config
    def testCases = new groovy.json.JsonSlurper().parseText(file('cases.json').text)
    def directives = testCases.collect { testCase -> resolveDirectives(config.process, testCase) }
    def resolved = [executor: config.executor, manifest_name: workflow.manifest.name, directives: directives]
    file('resolved.json').text = groovy.json.JsonOutput.toJson(resolved)
}
"""
FIT_LABELS = ["process_medium", "process_gpu"]
ENFORMER_LABELS = ["process_medium", "needs_enformer", "process_gpu"]


def build_case(*, executor="google-batch", labels=FIT_LABELS, gpu_type="nvidia-l4", attempt=1, exit_status=0):
    task = {"executor": executor, "attempt": attempt, "exitStatus": exit_status}
    return {"labels": labels, "gpu_type": gpu_type, "task": task}


EXPECTED_DIRECTIVES = {
    "l4": (build_case(), {"machine_type": "g2-standard-4", "accelerator_type": "nvidia-l4", "disk_gb": 250}),
    "l4_24_gb": (build_case(attempt=3), {"machine_type": "g2-standard-8"}),
    "l4_48_gb": (build_case(attempt=4), {"machine_type": "g2-standard-16"}),
    "l4_96_gb": (build_case(labels=ENFORMER_LABELS, attempt=4), {"machine_type": "g2-standard-32"}),
    "t4": (build_case(gpu_type="nvidia-tesla-t4"), {"machine_type": "n1-standard-4"}),
    "a100": (build_case(gpu_type="nvidia-tesla-a100"), {"machine_type": "a2-highgpu-1g"}),
    "v100_above_largest_machine": (
        build_case(gpu_type="nvidia-tesla-v100", labels=ENFORMER_LABELS, attempt=4),
        {"machine_type": "n1-highmem-8"},
    ),
    "unlisted_gpu_type": (build_case(gpu_type="nvidia-b200"), {"machine_type": None}),
    "google_cpu_task": (
        build_case(labels=["process_single"]),
        {"machine_type": None, "accelerator_type": None, "disk_gb": 250},
    ),
    "slurm": (build_case(executor="slurm"), {"machine_type": None, "disk_gb": None}),
    "google_preemption": (build_case(exit_status=50001), {"error_strategy": "RETRY"}),
    "google_timeout": (build_case(exit_status=50005), {"error_strategy": "RETRY"}),
    "sigkill": (build_case(exit_status=137), {"error_strategy": "RETRY"}),
    "input_error": (build_case(exit_status=2), {"error_strategy": "FINISH"}),
}


@pytest.fixture(scope="module")
def launch_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nextflow_config")
    (directory / "resolve.nf").write_text(WORKFLOW)
    (directory / "cases.json").write_text(json.dumps([case for case, _ in EXPECTED_DIRECTIVES.values()]))
    arguments = ["-c", str(ROOT / "nextflow.config"), "-profile", "gpu", "--max_cpus", "1", "--disk_size", "250 GB"]
    run_nextflow(directory, *arguments, pipeline=directory / "resolve.nf")
    return directory


@pytest.fixture(scope="module")
def resolved_config(launch_directory):
    return json.loads((launch_directory / "resolved.json").read_text())


@pytest.mark.parametrize("case_name", EXPECTED_DIRECTIVES)
def test_directives_by_executor_and_task(case_name, resolved_config):
    _, expected = EXPECTED_DIRECTIVES[case_name]
    directives_by_case = dict(zip(EXPECTED_DIRECTIVES, resolved_config["directives"], strict=True))
    actual = directives_by_case[case_name]
    assert {name: actual[name] for name in expected} == expected


def test_max_cpus_limits_only_local_executor(launch_directory, resolved_config):
    assert resolved_config["executor"] == {"$local": {"cpus": 1}}
    assert "executor 'local' > cpus=1;" in (launch_directory / ".nextflow.log").read_text()


def test_manifest_name_has_organisation(resolved_config):
    """`nf-core pipelines lint` splits `manifest.name` at the slash."""
    organisation, _, pipeline_name = resolved_config["manifest_name"].partition("/")
    assert organisation
    assert pipeline_name == "raremap"
