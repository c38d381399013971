"""Spin checks every order of the gate's steps, and of going to sleep and waking."""

import subprocess

import pytest
from harness import SOURCE


@pytest.mark.parametrize("model", ["gate", "sleep"])
@pytest.mark.parametrize("flaw, errors", [("NONE", 0), ("NO_MEMBARRIER", 1), ("NO_SECOND_LOOK", 1)])
def test_model_holds_and_needs_each_of_its_steps(tmp_path, model, flaw, errors):
    command = ["spin", f"-D{flaw}", "-search", "-O0", f"{model}.pml"]
    for path in SOURCE.glob("tests/models/*.pml"):
        (tmp_path / path.name).write_text(path.read_text())  # Spin leaves its trail beside the model
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert f"errors: {errors}\n" in report and "too small" not in report, report
