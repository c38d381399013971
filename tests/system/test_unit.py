"""The C unit tests, as Bazel builds them plainly and with each sanitizer, so that one run counts everything."""

import subprocess

import pytest
from harness import SOURCE

NAMES = sorted(path.stem for path in SOURCE.glob("tests/unit/*_test.c"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sanitizer", ["plain", "asan", "ubsan", "tsan"])
def test_unit(sanitizer, name):
    options = [] if sanitizer == "plain" else [f"--config={sanitizer}"]
    # gcc 12's sanitizers do not start under the wider address randomisation of recent kernels.
    command = ["bazel", "run", "--noshow_progress", "--run_under=setarch -R", *options, f"//tests/unit:{name}"]
    result = subprocess.run(command, cwd=SOURCE, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "[  PASSED  ]" in result.stdout, result.stdout + result.stderr[-6000:]
