"""The daemons' own path: several threads, several networks, and libfabric. Lanes are off, so that it carries all."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import program, traffic, wait_until
from network import Cluster, assert_windows_as_unbroken, break_connections, links_of, tcp_sockets
from test_checkpoint import assert_same_as_unbroken
from test_nodes import HEAP_BYTES, run_on

NO_LANES = {"BELAY_LANES": "0"}
LIBFABRIC = {"BELAY_PROVIDER": "tcp", "BELAY_DEVICE": "lo"}


def helpers_of(pid):
    return [task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text() == "belayd-helper\n"]


def test_threads_share_the_rails_through_breaks_and_checkpoints_and_then_sleep(box, dice, full):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two CPUs")
    settings = {**NO_LANES, "BELAY_ENGINE_THREADS": "2"}
    job = run_on(box, "ab", 4, program("api_memory"), "churn", options=["--every", "500ms"], env=settings)
    job.wait_for_output("stepped")
    daemons = box.pids_of("belayd")
    wait_until(lambda: [link["connections"] for link in links_of(box, "a")] == [2], "a connection for each thread")
    wait_until(lambda: any(map(helpers_of, daemons)), "a helper to be needed")
    for _ in range(1000 if full else 30):
        time.sleep(dice.uniform(0, 0.1))
        break_connections(dice.choice(daemons))
    ranks = box.rank_pids()
    for pid in ranks:
        os.kill(pid, signal.SIGSTOP)
    for helper in (helper for pid in daemons for helper in helpers_of(pid)):
        wait_until(lambda: "State:\tS" in (helper / "status").read_text(), "the helper to sleep")
    for pid in ranks:
        os.kill(pid, signal.SIGCONT)
    box.write("stop")
    assert job.finish().stdout.count("passed") == 4


@pytest.fixture
def two_networks(box):
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    box.uid = 0
    box.environment.update(PATH="/usr/sbin:/usr/bin:/bin", OMPI_ALLOW_RUN_AS_ROOT="1")
    box.environment.update(OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    cluster = Cluster()
    try:
        cluster.build(2)
        cluster.add_second_network()
        yield cluster
    finally:
        cluster.close()


@pytest.mark.parametrize("lanes", ["0", "32"])
@pytest.mark.sampled
def test_two_networks_share_the_traffic_and_either_does_for_both(box, two_networks, lanes):
    def networks():
        owners = box.pids_of("belayd") if lanes == "0" else box.pids_of("mpi_churn")
        found = set()
        for borrowed in (each for pid in owners for each in tcp_sockets(pid)):
            try:
                found.add(borrowed.getpeername()[0][:5])
            except OSError:
                pass  # it listens, or has broken
        return found

    job = box.start(4, program("mpi_churn"), options=two_networks.hosts(0, 1), env={"BELAY_LANES": lanes})
    wait_until(lambda: networks() == {"10.78", "10.80"}, "both networks to be used")
    two_networks.cut(0)
    wait_until(lambda: networks() == {"10.80"}, "all to move to the other network")
    job.wait_for_output("step", job.stdout.count("step") + 12)
    box.write("stop")
    assert_same_as_unbroken(box, 4, [job.finish().stdout])


def test_libfabric_carries_the_heaps_bytes(box):
    job = run_on(box, "ab", 2, program("api_network"), "heap_to_heap", env=LIBFABRIC).finish()
    assert traffic(job.stderr)["heap_bytes"] == 4 * HEAP_BYTES and "using TCP" not in job.stderr


def test_job_on_libfabric_survives_breaks_and_a_dead_daemon_and_moves_to_tcp(box, dice, full):
    job = run_on(box, "abc", 3, program("mpi_windows"), options=["--driver", "libfabric"], env=LIBFABRIC)
    job.wait_for_output("step", 6)
    assert {(link["driver"], link["lanes"]) for link in links_of(box, "a")} == {("libfabric", 0)}
    daemons = box.pids_of("belayd")
    for _ in range(300 if full else 20):
        time.sleep(dice.uniform(0, 0.1))
        break_connections(dice.choice(daemons))
    job.wait_for_output("step", job.stdout.count("step") + 6)
    os.kill(daemons[0], signal.SIGKILL)
    job.wait_for_output("step", job.stdout.count("step") + 9)
    wait_until(lambda: box.belay("checkpoint", "ck", "--stop", status=None).status == 0, "a checkpoint")
    job.finish(75)
    restarted = box.restart(*box.hosts("x", "y"), "--driver", "tcp")
    restarted.wait_for_output("step", 3)
    box.write("stop")
    assert_windows_as_unbroken(box, 3, [job.stdout, restarted.finish().stdout])


@pytest.mark.parametrize(
    "settings, cause",
    [({}, "set BELAY_PROVIDER"), ({"BELAY_PROVIDER": "absent"}, "no reliable endpoint from provider absent")],
)
def test_libfabric_that_cannot_be_had_is_explained(box, settings, cause):
    assert cause in run_on(box, "ab", 2, "true", options=["--driver", "libfabric"], env=settings).finish(125).stderr
