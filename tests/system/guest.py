"""Runs tests in the guest, which has systemd, cgroup v2 and verbs devices."""

import subprocess

from harness import PREFIX, SOURCE

SECONDS = 2400
SECONDS_WITH_FULL = 5400  # for more tests, on cores that the chaos run shares


def run_in_guest(directory, *arguments, **variables):
    """Takes pytest's arguments, and returns its report."""
    variables.update(BELAY_TEST_PREFIX=PREFIX, BELAY_TEST_PATIENCE=400, PYTHONPATH=SOURCE / "tests/system")
    seconds = SECONDS_WITH_FULL if "--full" in arguments else SECONDS
    command = [SOURCE / "tests/softroce-vm", "--systemd", "--timeout", str(seconds), "--", "env"]
    command += [f"{name}={value}" for name, value in variables.items()]
    command += ["/usr/bin/python3", "-B", "-m", "pytest", "-p", "no:cacheprovider", "--rootdir=.", "-rA", "--tb=short"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([*command, *arguments], cwd=directory, **output).stdout
