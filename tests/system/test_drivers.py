"""The drivers' conformance suite, and all that needs a verbs device, which one boot of the Soft-RoCE guest runs."""

import json
import re
import subprocess

import pytest
from harness import PREFIX, SOURCE, program
from network import assert_windows_as_unbroken

GUEST_TESTS = SOURCE / "tests/guest/test_verbs.py"
GUEST_SECONDS = 1200


def test_tcp_conforms(box):
    assert box.spawn(program("driver_conformance"), "tcp").finish().stdout.count("passed") == 11


@pytest.fixture(scope="module")
def guest_report(tmp_path_factory):
    settings = [f"BELAY_TEST_PREFIX={PREFIX}", "BELAY_TEST_PATIENCE=400", f"PYTHONPATH={SOURCE}/tests/system"]
    tests = ["/usr/bin/python3", "-B", "-m", "pytest", "-p", "conftest", "-p", "no:cacheprovider", "-rA", GUEST_TESTS]
    command = [SOURCE / "tests/softroce-vm", "--timeout", str(GUEST_SECONDS), "--", "env", *settings, *tests]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=tmp_path_factory.mktemp("guest"), **output).stdout


@pytest.mark.parametrize("name", re.findall(r"^def (test_\w+)", GUEST_TESTS.read_text(), re.MULTILINE))
def test_in_the_guest(guest_report, name):
    assert re.search(rf"^PASSED \S*::{name}$", guest_report, re.MULTILINE), guest_report[-20000:]


def test_job_that_moved_between_verbs_and_tcp_gave_the_unbroken_result(box, guest_report):
    assert_windows_as_unbroken(box, 2, json.loads(re.search(r"^outputs: (.*)$", guest_report, re.MULTILINE)[1]))
