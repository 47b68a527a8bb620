"""Simulates the study that Nextflow's `test` profile analyses."""

from pathlib import Path

from raremap.simulation.params import SimulationParams
from raremap.simulation.study import write_study
from raremap.steps.outputs import Output


def simulate_study(*, output_directory: Path) -> list[Output]:
    """Write the directory `study`, with the defaults of `raremap demo`."""
    study_directory = output_directory / "study"
    write_study(SimulationParams.model_validate({"outdir": study_directory}))
    return [Output("study", study_directory)]
