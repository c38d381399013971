"""The C unit tests, as Bazel builds them plainly and with each sanitizer, so that one run counts everything."""

import subprocess

import pytest
from harness import SOURCE

NAMES = sorted(path.stem for path in SOURCE.glob("tests/unit/*_test.c"))
THREADED = [name for name in NAMES if "pthread_create" in (SOURCE / f"tests/unit/{name}.c").read_text()]
RUNS = [(build, name) for build in ("plain", "asan", "ubsan") for name in NAMES] + [("tsan", name) for name in THREADED]


def run(*command):
    result = subprocess.run(command, cwd=SOURCE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


@pytest.mark.parametrize("sanitizer, name", RUNS)
def test_unit(sanitizer, name):
    run("bazel", "build", *([] if sanitizer == "plain" else [f"--config={sanitizer}"]), f"//tests/unit:{name}")
    # gcc 12's sanitizers do not start under the wider address randomisation of recent kernels.
    assert "[  PASSED  ]" in run("setarch", "-R", f"bazel-bin/tests/unit/{name}")
