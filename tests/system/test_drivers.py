"""The drivers' conformance suite, and all that needs a verbs device or systemd, which one boot of the guest runs."""

import json
import re

import pytest
from guest import run_in_guest
from harness import SOURCE, program
from network import assert_windows_as_unbroken

GUEST_TESTS = sorted((SOURCE / "tests/guest").glob("test_*.py"), reverse=True)
ONLY_WITH_FULL = ("test_chaos_", "test_two_ports_", "test_ports_that_", "test_libfabric_", "test_nfs_")
ONLY_WITH_FULL += ("test_interface_keeps_", "test_mpi_job_survives_", "test_job_outlives_")


def test_tcp_conforms(box):
    assert box.spawn(program("driver_conformance"), "tcp").finish().stdout.count("passed") == 11


def test_libfabric_conforms_over_its_tcp_provider(box):
    run = box.spawn(program("driver_conformance"), "libfabric", "lo", "lo", env={"BELAY_PROVIDER": "tcp"})
    assert run.finish().stdout.count("passed") == 11


@pytest.fixture(scope="module")
def guest_report(tmp_path_factory, pytestconfig):
    full = ["--full"] if pytestconfig.getoption("--full") else ["-k", f"not ({' or '.join(ONLY_WITH_FULL)})"]
    return run_in_guest(tmp_path_factory.mktemp("guest"), "-p", "conftest", *full, *GUEST_TESTS)


@pytest.mark.parametrize("name", re.findall(r"\ndef (test_\w+)", "".join(path.read_text() for path in GUEST_TESTS)))
def test_in_the_guest(guest_report, full, name):
    if name.startswith(ONLY_WITH_FULL) and not full:
        pytest.skip("the guest is slow, so this runs with --full")
    assert re.search(rf"^PASSED \S*::{name}$", guest_report, re.MULTILINE), guest_report[-20000:]


@pytest.mark.slow
@pytest.mark.parametrize("job", ["moved", "shaken", "upgraded"])
def test_job_in_the_guest_gave_the_unbroken_result(box, guest_report, job):
    assert_windows_as_unbroken(box, 2, json.loads(re.search(rf"^{job}: (.*)$", guest_report, re.MULTILINE)[1]))
