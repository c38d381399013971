"""Ranks with more peers than rings."""

import os
import signal

import pytest
from harness import program, traffic
from network import assert_passes_through_moves, break_connections

PEERS = program("api_peers")
RING_BYTES = 84 << 10


def queue_bytes(pid):
    """What its inbox and its outbox take."""
    names = {fd: os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")}
    return [os.stat(f"/proc/{pid}/fd/{fd}").st_blocks * 512 for fd, name in names.items() if "box" in name]


@pytest.mark.parametrize("rings, lanes", [(1, 0), (3, 0), (3, 2)])
def test_messages_of_all_lengths_arrive_and_queues_stay_small(box, rings, lanes):
    settings = {"BELAY_RINGS": str(rings), "BELAY_LANES": str(lanes)}
    job = box.start(36, PEERS, 0, 100000, options=[*box.hosts(*"abcdefghijkl"), "--stats"], env=settings)
    job.wait_for_output("round", 4)
    for pid in box.pids_of("api_peers"):
        sizes = queue_bytes(pid)
        assert len(sizes) == 2 and max(sizes) <= (rings + lanes + 2) * RING_BYTES + 16384
    box.write("stop")
    counters = traffic(job.finish().stderr)
    assert job.stdout.endswith("passed\n") and counters["relayed_bytes"] > 0


def test_rings_within_a_node_give_their_pages_back(box):
    """Full rings would take 80 KiB for each peer. What is left is their headers, and up to 32 that are polled."""
    ranks = 96
    job = box.start(ranks, PEERS, 0, 16000, env={"BELAY_RINGS": "1"})
    job.wait_for_output("round 40\n")
    mean = sum(sum(queue_bytes(pid)) for pid in box.pids_of("api_peers")) / ranks
    box.write("stop")
    assert job.finish().stdout.endswith("passed\n")
    assert mean <= (384 << 10) + ranks * 8192 + 32 * RING_BYTES


def test_recycling_goes_on_through_cut_links_new_daemons_and_restarts(box):
    hosts = box.hosts(*"abcd")
    job = box.start(24, PEERS, 0, 40000, options=hosts, env={"BELAY_RINGS": "1"})
    for node in "abcd":
        job.wait_for_more("round")
        break_connections(box.pid_on(node, "belayd"))
        job.wait_for_more("round")
        os.kill(box.pid_on(node, "belayd"), signal.SIGKILL)
    for nodes in ("abc", "a", "abcdef"):
        job.wait_for_output("round", job.stdout.count("round") + 2)
        box.belay("checkpoint", "job", env=box.on_node("a"))
        box.belay("checkpoint", "job", "--stop", env=box.on_node("a"))
        job.finish(75)
        job = box.restart(*box.hosts(*nodes))
    job.wait_for_output("round", 2)
    box.write("stop")
    assert job.finish().stdout.endswith("passed\n")


@pytest.mark.parametrize("name", ["api_collectives", "api_io"])
@pytest.mark.sampled
def test_every_kind_of_transfer_with_one_ring(box, name):
    box.environment["BELAY_RINGS"] = "1"
    assert_passes_through_moves(box, program(name), 1, 1)
