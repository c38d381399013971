"""belayd, and what is left when any part of a job is killed."""

import fcntl
import os
import re
import signal
import socket
import struct
from pathlib import Path

import network
import pytest
from harness import BELAY, program, read_proc, wait_until

ATTACH, STATUS, JOB_CLOSE = 13, 30, 3


@pytest.fixture
def daemon(box, service):
    process = service()
    yield process
    process.popen.terminate()
    process.finish()
    assert not os.path.exists(box.environment["BELAY_SOCKET"])


def descriptors(pid):
    return sorted(network.descriptors(pid).values())


def context_switches(pid):
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", read_proc(pid, "status"))))


def packet(kind, version=1, fields=b""):
    return struct.pack("<HHiII192sx", version, kind, 0, 0, 0, fields)


def exchange(box, data, fds=()):
    """Returns the text of the daemon's answer, or None if it hangs up."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        client.settimeout(60)
        client.connect(box.environment["BELAY_SOCKET"])
        socket.send_fds(client, [data], fds)
        answer = client.recv(8192)
        return answer[208:-1].decode() if answer else None


def kill_part(box, job, victim):
    pid = {"run": lambda: job.pid, "rank": lambda: box.rank_pids()[1]}.get(victim, lambda: box.pid_of(victim))()
    os.kill(pid, signal.SIGKILL)
    return pid


@pytest.mark.parametrize("moment", ["running", "committing"])
@pytest.mark.parametrize("victim", ["run", "belay-ckptd", "rank"])
def test_nothing_is_left_after_sigkill(box, victim, moment):
    script = f"(sleep 1000 &); exec {program('mpi_cases')} waits"
    job = box.start(3, "sh", "-c", script)
    job.wait_for_output("ready", 3)
    box.belay("checkpoint", "job")
    if moment == "committing":
        checkpoint = box.spawn(BELAY, "checkpoint", "job")
        wait_until(lambda: (box.work / "ck/packs/000002-0.pack").exists(), "an image")
    pid = kill_part(box, job, victim)

    status, message = {
        "run": (-signal.SIGKILL, ""),
        "belay-ckptd": (1, f"belay-ckptd (pid {pid}) was killed by signal 9"),
        "rank": (137, f"rank 1 (pid {pid}) was killed by signal 9"),
    }[victim]
    assert message in job.finish(status).stderr
    if moment == "committing":
        assert checkpoint.finish(None).status == 1 or box.generations() == [1, 2]
    wait_until(lambda: not box.processes(), "every process to end")
    box.assert_no_litter()
    wait_until(lambda: box.socket not in Path("/proc/net/unix").read_text(), "every socket to close")
    generations = [f"gen-{g:06}" for g in box.generations()]
    assert sorted(os.listdir(box.work / "ck")) == [*generations, "lock", "packs", "undo"]
    assert sorted(os.listdir(box.work / "ck/packs")) == [f"{g:06}-0.pack" for g in box.generations()]
    box.belay("verify", "ck")
    box.write("stop")
    assert box.restart().finish().stdout == "passed\n" * 3


def test_killed_snapshot_costs_only_its_checkpoint(box):
    """With write tracking it has so little to store that it may be gone before it is seen."""
    job = box.start(2, program("api_memory"), "holds_much", env={"BELAY_WRITE_TRACKING": "off"})
    job.wait_for_output("ready", 2)
    checkpoint = box.spawn(BELAY, "checkpoint", "job")
    os.kill(box.pid_of("belay-snapshot"), signal.SIGKILL)
    assert re.search(r"the snapshot of rank . was killed", checkpoint.finish(1).stderr)
    wait_until(lambda: "belay-snapshot" not in box.processes().values(), "the other snapshot to end")
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2
    assert box.generations() == []


@pytest.mark.parametrize("victim", ["run", "belay-ckptd", "rank"])
def test_daemon_keeps_nothing_of_a_killed_job(box, daemon, victim):
    idle = descriptors(daemon.pid)
    job = box.start(3, program("api_memory"), "churn")
    job.wait_for_output("stepped")
    box.belay("checkpoint", "job")
    assert any("belay-heap" in target for target in descriptors(daemon.pid))
    kill_part(box, job, victim)
    job.finish(None)
    wait_until(lambda: descriptors(daemon.pid) == idle, "the daemon to close the job's descriptors")
    assert "memfd" not in read_proc(daemon.pid, "maps") and box.jobs() == []


def test_daemon_is_off_the_path_and_never_wakes_when_idle(box, daemon):
    job = box.start(2, program("mpi_churn"))
    job.wait_for_output("step", 5)
    wait_until(lambda: "State:\tS" in read_proc(daemon.pid, "status"), "the daemon to sleep")
    before = context_switches(daemon.pid)
    job.wait_for_output("step", job.stdout.count("step") + 200)
    assert context_switches(daemon.pid) <= before + 8  # each rank asks once for the means to wake the other
    box.write("stop")
    job.finish()


def test_blocked_mpi_rank_sleeps(box):
    job = box.start(3, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 3)
    for pid in box.rank_pids()[1:]:
        wait_until(lambda: "State:\tS" in read_proc(pid, "status"), "the rank to sleep")
    box.write("stop")
    job.finish()


def test_queues_and_heap_prefer_the_ranks_numa_node(box):
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("this kernel has no NUMA support")
    job = box.start(2, program("api_memory"), "churn")
    job.wait_for_output("stepped")
    mappings = re.findall(r".*memfd:belay-(?!files).*", read_proc(box.rank_pids()[0], "numa_maps"))
    assert len(mappings) >= 4 and all(" prefer:" in line for line in mappings)
    box.write("stop")
    job.finish()


def test_bad_input_ends_that_client_alone(box, daemon, dice):
    job = box.start(2, program("mpi_churn"))
    job.wait_for_output("step")
    assert exchange(box, packet(STATUS, version=7)) == "control protocol version 7 met version 1"
    assert "malformed" in exchange(box, packet(STATUS)[:100])
    assert "malformed" in exchange(box, packet(ATTACH))
    assert exchange(box, packet(JOB_CLOSE)) is None
    for _ in range(300):
        exchange(box, packet(dice.randrange(55), fields=dice.randbytes(dice.choice([0, 16, 40, 192]))))
    box.belay("checkpoint", "job")
    box.write("stop")
    job.finish()


def test_inbox_that_could_shrink_is_refused(box, daemon):
    script = f"""
import os, socket, struct
client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
client.connect(os.environ["BELAY_SOCKET"])
for seals in (0, {fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL}):
    inbox = os.memfd_create("inbox", os.MFD_ALLOW_SEALING)
    __import__("fcntl").fcntl(inbox, {fcntl.F_ADD_SEALS}, seals)
    packet = struct.pack("<HHiIIQ184xx", 1, {ATTACH}, 0, 0, 0, int(os.environ["BELAY_JOB_ID"], 16))
    socket.send_fds(client, [packet], [inbox, os.eventfd(0)])
    print(client.recv(8192)[208:-1].decode())
"""
    unsealed, empty = box.start(1, "python3", "-c", script).finish().stdout.splitlines()
    assert "not a sealed memfd" in unsealed and "not an inbox" in empty


def test_private_daemon_at_a_relative_path_is_found_and_leaves_no_file(box):
    script = f"cd / && exec {program('mpi_cases')} communicators"
    box.belay("run", "-n", 3, "sh", "-c", script, env={"BELAY_SOCKET": "private.sock"})
    wait_until(lambda: os.listdir(box.work) == [], "the socket to be removed")


def test_jobs_started_together_share_one_private_daemon(box):
    jobs = [box.spawn(BELAY, "run", "-n", 2, program("mpi_cases"), "waits") for _ in range(5)]
    for job in jobs:
        job.wait_for_output("ready", 2)
    assert len(box.jobs()) == 5 and list(box.processes().values()).count("belayd") == 1
    box.write("stop")
    for job in jobs:
        job.finish()
