"""Lanes over TCP. Every other test of several nodes has them too, once its ranks are busy enough."""

import os
import re
import signal
from pathlib import Path

import pytest
from harness import NOBODY, program, read_proc, traffic, wait_until
from network import (
    assert_windows_as_unbroken,
    await_lanes,
    break_connections,
    descriptors,
    links_of,
    start_on_lanes,
    tcp_sockets,
)
from recovering import finish_race, kill_and_see_replayed, start_race
from test_api import MEMORY_SCENARIOS, MESSAGE_SCENARIOS
from test_checkpoint import assert_same_as_unbroken
from test_nodes import HEAP_BYTES, run_on

NETWORK_SCENARIOS = ["accesses_keep_their_order", "heap_is_freed_and_made_again"]
NETWORK_SCENARIOS += ["burst_leaves_while_its_sender_computes"]


def on_lanes(box, nodes, name, scenario):
    options = [*box.hosts(*nodes), "--stats"]
    return start_on_lanes(box, len(nodes), program(name), scenario, node="a", lanes=len(nodes) - 1, options=options)


def network_sockets(pid):
    local = Path("/proc/net/unix").read_text()
    inodes = re.findall(r"socket:\[(\d+)", " ".join(descriptors(pid).values()))
    return [inode for inode in inodes if f" {inode}" not in local]


@pytest.mark.parametrize(
    "name, scenario",
    [("api_messages", each) for each in MESSAGE_SCENARIOS]
    + [("api_memory", each) for each in (*MEMORY_SCENARIOS, "put_and_get_while_target_computes", "put_and_get_on_heap")]
    + [("api_network", each) for each in NETWORK_SCENARIOS],
)
def test_interface_keeps_its_promises(box, name, scenario):
    nodes = "abc" if name == "api_memory" else "ab"
    job = on_lanes(box, nodes, name, scenario).finish()
    assert job.stdout == "passed\n" * len(nodes) and traffic(job.stderr)["lane_frames"] > 0


def test_daemons_move_no_bytes_even_for_a_target_that_computes_and_a_child_has_no_lane(box):
    job = on_lanes(box, "ab", "api_network", "forks")
    job.wait_for_output("forked", 2)
    assert [link["accessed_bytes"] for node in "ab" for link in links_of(box, node)] == [0, 0]
    assert [len(network_sockets(pid)) for pid in box.rank_pids()] == [1, 1]
    assert not any(network_sockets(pid) for pid in re.findall(r"forked (\d+)", job.stdout))
    box.write("leave")
    counters = traffic(job.finish().stderr)
    assert counters["socket_bytes"] == 4 * HEAP_BYTES and counters["staged_bytes"] == 0 and counters["lanes"] == 1


def test_what_a_rank_sent_arrives_before_the_news_of_its_end(box):
    assert on_lanes(box, "ab", "api_network", "last_words_arrive").finish().stdout == "passed\n"


def test_lanes_return_after_a_checkpoint_a_restart_a_break_and_a_dead_daemon(box):
    job = run_on(box, "ab", 2, program("mpi_windows"))
    await_lanes(box, "a", 1)
    assert "libibverbs" not in read_proc(box.rank_pids()[0], "maps")
    faults = [lambda: box.belay("checkpoint", "job"), lambda: os.kill(box.pid_on("b", "belayd"), signal.SIGKILL)]
    if any(True for _ in tcp_sockets(box.rank_pids()[0])):
        faults.append(lambda: break_connections(box.rank_pids()[0]))
    for fault in faults:
        rank = box.rank_pids()[0]
        before = network_sockets(rank)
        fault()
        wait_until(lambda: network_sockets(rank) not in ([], before), "another lane")
        await_lanes(box, "b", 1)
        job.wait_for_more("step")
    box.belay("checkpoint", "job", "--stop")
    assert "socket" not in job.finish(75).stderr.replace("socket_bytes", "")
    restarted = box.restart(*box.hosts("c", "d"))
    await_lanes(box, "c", 1)
    restarted.wait_for_output("step", 4)
    box.write("stop")
    assert_windows_as_unbroken(box, 2, [job.stdout, restarted.finish().stdout])


def test_rank_is_replayed_and_has_a_lane_again(box):
    job = start_race(box, 2, *box.hosts("a", "b"), "--recovery", "replay")
    box.belay("checkpoint", "job")
    for victim in (0, 1):
        await_lanes(box, "a", 1)
        kill_and_see_replayed(job, box.rank_pids()[victim])
    await_lanes(box, "a", 1)
    finish_race(box, job, 2)


def test_limits_and_a_drain_take_lanes_back_from_a_running_job(box, service):
    def reload(content):
        config.write_text(content)
        before = daemon.stderr.count("the settings are reloaded")
        daemon.popen.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.stderr.count("the settings are reloaded") > before, "the reload")

    def settles_at(count):
        await_lanes(box, "a", count)
        job.wait_for_output("step", job.stdout.count("step") + 12)
        assert links_of(box, "a")[0]["lanes"] == count

    config = box.write("belayd.conf", "lanes = 0\n")
    daemon = service("a", "--config", config)
    job = run_on(box, "ab", 4, program("mpi_churn"))
    settles_at(0)
    assert not any(map(network_sockets, box.rank_pids()))
    for setting, count in (("", 4), ("lanes = 1", 2), ("user_lanes = 1", 1), ("node_lanes = 3", 3), ("", 4)):
        reload(setting + "\n")
        settles_at(count)
    box.belay("drain", env=box.on_node("a"))
    settles_at(0)
    box.belay("drain", "--undo", env=box.on_node("a"))
    settles_at(4)
    box.write("stop")
    assert_same_as_unbroken(box, 4, [job.finish().stdout])


def test_one_users_limit_leaves_another_their_lanes(box, service):
    if os.geteuid() != 0:
        pytest.skip("a second user needs root")
    box.socket = box.environment["BELAY_TEST"] = str(box.root / "node")
    service()
    for node in "ab":
        service(node, "--user-lanes", 1, key="k" * 40)
    jobs = []
    for user in (NOBODY - 1, NOBODY - 2):
        home = box.home_of(user)
        jobs.append((home["cwd"], box.start(4, program("mpi_churn"), options=box.hosts("a", "b"), **home)))
    for _, job in jobs:
        job.wait_for_output("step", 12)

    def owners():
        return sorted(os.stat(f"/proc/{pid}").st_uid for pid in box.pids_of("mpi_churn") for _ in network_sockets(pid))

    wait_until(lambda: owners() == [NOBODY - 2] * 2 + [NOBODY - 1] * 2, "one lane for each user")
    for home, job in jobs:
        (home / "stop").touch()
        job.finish()
