import fcntl
import os
import random
import subprocess

import pytest
from harness import PREFIX, Sandbox, wait_until

OUTCOMES = ("passed", "failed", "error", "skipped")
HUNGRY = "hungry"
ALONE = "alone"
# These groups must not begin last.
LONGEST = ("test_chaos.py", HUNGRY, "test_drivers.py", "test_simulation.py", "test_fuzz.py", "test_upgrade.py")
LONGEST += ("test_unit.py",)
UNGROUPED = "test_mpich_suite.py"  # whose cases fill the gaps at the end


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run whole outside suites and long soaks")


def pytest_configure(config):
    """Linux shares the cores out by session. Without its own, a worker's ranks would yield them to the others'."""
    if hasattr(config, "workerinput"):
        os.setsid()


def group_of(item):
    """One worker runs all tests of a group, so they share their file's fixtures, or take turns at the memory."""
    return next((mark for mark in (ALONE, HUNGRY) if item.get_closest_marker(mark)), item.path.name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if group_of(item) != UNGROUPED:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
    sampled = set()
    for item in [] if config.getoption("--full") else items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip("it is slow, so it runs with --full"))
        elif item.get_closest_marker("sampled"):
            if item.function in sampled:
                item.add_marker(pytest.mark.skip("its first case stands for the others, which run with --full"))
            sampled.add(item.function)
    items.sort(key=lambda item: (group_of(item) not in LONGEST, group_of(item) == ALONE, group_of(item) == UNGROUPED))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    """Hundreds of nodes are as many sessions, which leave any other test too little of the cores to keep its time."""
    turn = os.open(PREFIX, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX if group_of(item) == ALONE else fcntl.LOCK_SH)
    yield
    os.close(turn)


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
def service(box):
    """Starts daemons that stay, as an administrator's would: for a node of box.hosts(), or else for the box itself."""
    started = []
    box.root.chmod(0o755)

    def start(node=None, *options, key=None, **more):
        if node is None:
            box.environment["BELAY_SOCKET"] = str(box.root / "belayd.sock")
        if key:
            box.write(f"{node}.key", key).chmod(0o600)
            options = ("--key", f"{node}.key", *options)
        address = (box.on_node(node) if node else box.environment)["BELAY_SOCKET"]
        daemon = box.spawn(PREFIX / "bin/belayd", "--socket", address, "--interface", "lo", *options, **more)
        started.append(daemon)
        wait_until(lambda: "serves at" in daemon.stderr or daemon.popen.poll() is not None, "the daemon to listen")
        assert daemon.popen.poll() is None, daemon.stderr
        return daemon

    yield start
    for daemon in started:
        if daemon.popen.poll() is None:
            daemon.popen.terminate()
            daemon.finish()


@pytest.fixture
def mounts(box):
    if os.geteuid() != 0:
        pytest.skip("it needs root, to mount a file system")
    mounted = []

    def mount(name, *arguments):
        path = box.root / name
        path.mkdir(exist_ok=True)
        subprocess.run(["mount", *map(str, arguments), path], check=True)
        mounted.append(path)
        os.chown(path, box.uid, -1)
        return path

    yield mount
    for path in mounted:
        subprocess.run(["umount", "--lazy", path], check=False, stderr=subprocess.DEVNULL)


@pytest.fixture
def dice():
    seed = int(os.environ.get("BELAY_TEST_SEED", random.randrange(1 << 32)))
    print(f"BELAY_TEST_SEED={seed}")
    return random.Random(seed)


def pytest_unconfigure(config):
    if hasattr(config, "workerinput"):
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    passed, failed, errors, skipped = (len(reporter.stats.get(outcome, [])) for outcome in OUTCOMES)
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
