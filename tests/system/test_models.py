"""Spin checks every order of the gate's steps, of sleeping and waking, of a lane's hand-over, and of a take-over."""

import subprocess

import pytest
from harness import SOURCE

FLAWS = {
    "gate": ["NO_MEMBARRIER", "NO_SECOND_LOOK"],
    "sleep": ["NO_MEMBARRIER", "NO_SECOND_LOOK"],
    "lane": ["NO_WAIT_FOR_TARGET", "NO_WAIT_FOR_SOURCE", "NO_ASKING"],
    "heirs": ["NO_WAIT_FOR_SUPERVISOR", "NO_WAIT_FOR_LEASES", "NO_TIME_BEFORE_LOOK"],
}


@pytest.mark.parametrize("model, flaw", [(model, flaw) for model in FLAWS for flaw in ["NONE", *FLAWS[model]]])
def test_model_holds_and_needs_each_of_its_steps(tmp_path, model, flaw):
    command = ["spin", f"-D{flaw}", "-search", "-O0", f"{model}.pml"]
    errors = int(flaw != "NONE")
    for path in SOURCE.glob("tests/models/*.pml"):
        (tmp_path / path.name).write_text(path.read_text())  # Spin leaves its trail beside the model
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert f"errors: {errors}\n" in report and "too small" not in report, report
