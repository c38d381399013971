import os
import random

import pytest
from harness import Sandbox

OUTCOMES = ("passed", "failed", "error", "skipped")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run whole outside suites and long soaks")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.when == "call":
        item.passed = report.passed


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def box(request):
    """Every test also shows that nothing of Belay's outlives its jobs."""
    sandbox = Sandbox()
    yield sandbox
    passed = getattr(request.node, "passed", False)
    left = sandbox.close(expect_quiet=passed)
    assert not (passed and left), f"processes were left behind: {left}"


@pytest.fixture
def dice():
    seed = int(os.environ.get("BELAY_TEST_SEED", random.randrange(1 << 32)))
    print(f"BELAY_TEST_SEED={seed}")
    return random.Random(seed)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    passed, failed, errors, skipped = (len(reporter.stats.get(outcome, [])) for outcome in OUTCOMES)
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
