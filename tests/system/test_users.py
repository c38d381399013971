"""Several real users on one daemon: what each may see and use, and that none can harm another's job."""

import json
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from harness import NOBODY, program, read_proc, wait_until
from network import assert_windows_as_unbroken, descriptors

ALICE, BOB, OPERATOR, ADMINS = NOBODY - 1, NOBODY - 2, NOBODY - 3, 54321
CALLS_OPEN, ATTACH, JOB_HOST, JOIN, HELLO = 25, 13, 38, 42, 43


@pytest.fixture(autouse=True)
def needs_root():
    if os.geteuid() != 0:
        pytest.skip("other users need root")


@pytest.fixture
def cluster(box, service):
    """Options for two nodes whose daemons have one key, at paths where every user may reach them."""
    launcher = box.root / "launcher"
    launcher.write_text(f'#!/bin/sh\nexport BELAY_SOCKET={box.root}/$1\nshift\nexec "$@"\n')
    launcher.chmod(0o755)
    box.daemons = [service(node, "--socket", box.root / node, "--admin-group", ADMINS, key="k" * 40) for node in "ab"]
    box.environment["BELAY_SOCKET"] = str(box.root / "a")
    return box.hosts("a", "b")


def stop(box, uid, job):
    (box.home_of(uid)["cwd"] / "stop").touch()
    return job.finish()


def jobs_seen(box, **who):
    return sorted((job["uid"], job["name"]) for job in json.loads(box.belay("status", "--json", **who).stdout)["jobs"])


IN_A_RANK = "import os, sys; from mpi4py import MPI; os.system(sys.argv[1])"
PIPE_HOG = """
import contextlib, fcntl, os, signal
while fcntl.fcntl(end := os.pipe()[1], fcntl.F_GETPIPE_SZ) >= 65536:
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, 1 << 20)
print("full", flush=True)
signal.pause()
"""


def test_user_who_gets_only_small_pipes_is_saved_and_restarted(box):
    """As on a node with hundreds of ranks. No other test has this user, whose every pipe counts."""
    if Path("/proc/sys/fs/pipe-user-pages-soft").read_text() == "0\n":
        pytest.skip("this kernel does not limit a user's pipes")
    box.root.chmod(0o755)
    carol, text = box.home_of(NOBODY - 9), "0123456789" * 5000
    script = "echo early | (echo ready; until [ -e stop ]; do sleep 0.05; done; cat); cat"
    job = box.start(1, "/usr/bin/python3", "-c", IN_A_RANK, script, stdin=subprocess.PIPE, **carol)
    job.popen.stdin.write(text.encode())
    job.popen.stdin.close()
    job.wait_for_output("ready")
    hog = box.spawn("/usr/bin/python3", "-c", PIPE_HOG, **carol)
    hog.wait_for_output("full")
    box.belay("checkpoint", "job", "--stop", **carol)
    job.finish(75)
    assert stop(box, NOBODY - 9, box.restart(**carol)).stdout == "early\n" + text
    hog.popen.kill()
    hog.finish(-signal.SIGKILL)


def test_users_reach_only_their_own_jobs_and_administrators_all(box, cluster):
    alice, bob = box.home_of(ALICE), box.home_of(BOB)
    operator = {**box.home_of(OPERATOR), "groups": [ADMINS]}
    hers = box.start(2, program("mpi_cases"), "waits", options=cluster, **alice)
    hers.wait_for_output("ready", 2)
    for command in (["status"], ["dump"], ["top"], ["checkpoint"], ["checkpoint", "--stop"]):
        for name in ("job", alice["cwd"] / "ck"):
            assert box.belay(*command, name, status=1, **bob).stdout == ""
    assert box.belay("checkpoint", "--all", "--stop", **bob).stdout == "no job is running\n"
    assert json.loads(box.belay("status", "--json", **bob).stdout)["nodes"][0]["links"] == []
    assert "job_name" not in box.belay("metrics", **bob).stdout
    assert "only root" in box.belay("drain", status=1, **bob).stderr

    his = box.start(2, program("mpi_cases"), "waits", **bob)
    his.wait_for_output("ready", 2)
    assert jobs_seen(box, **alice) == [(ALICE, "job")] and jobs_seen(box, **box.home_of(OPERATOR)) == []
    assert jobs_seen(box) == []  # the daemon's own user
    assert jobs_seen(box, **operator) == jobs_seen(box, user=0) == [(BOB, "job"), (ALICE, "job")]
    assert "several jobs fit" in box.belay("checkpoint", "job", status=1, **operator).stderr
    assert "who waits for whom" in box.belay("dump", alice["cwd"] / "ck", **operator).stdout
    box.belay("drain", **operator)
    assert box.belay("checkpoint", "--all", "--stop", **operator).stdout.count("the job has stopped") == 2
    hers.finish(75)
    his.finish(75)
    assert (alice["cwd"] / "ck/packs/000001-0.pack").stat().st_uid == ALICE


def test_knowing_a_jobs_id_gives_another_user_nothing(box, cluster):
    job = box.start(2, "sh", "-c", f"echo id $BELAY_JOB_ID; exec {program('mpi_windows')}", **box.home_of(ALICE))
    job.wait_for_output("step")
    script = f"""
import os, socket, struct
for kind, fds in (({ATTACH}, [0, 1]), ({CALLS_OPEN}, []), ({JOIN}, [])):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.connect(os.environ["BELAY_SOCKET"])
    socket.send_fds(client, [struct.pack("<HHiIIQ184xx", 1, kind, 0, 0, 0, 0x{job.stdout.split()[1]})], fds)
    answer, given, _, _ = socket.recv_fds(client, 8192, 2)
    print(struct.unpack_from("<4xi", answer)[0] < 0, given)
"""
    assert box.spawn("python3", "-c", script, **box.home_of(BOB)).finish().stdout == "True []\n" * 3
    stop(box, ALICE, job)


def test_job_that_copies_anothers_layout_reaches_nothing_of_it(box, cluster):
    job = box.start(2, program("mpi_windows"), options=[*cluster, "--node-timeout", "5s"], **box.home_of(ALICE))
    job.wait_for_output("step")
    host = next(pid for pid in box.pids_of("belay-ckptd") if f"={box.root}/b\0" in read_proc(pid, "environ"))
    memfds = {name.split()[0]: Path(f"/proc/{host}/fd/{fd}") for fd, name in descriptors(host).items()}
    layout, ledger_bytes = memfds["/memfd:belay-layout"].read_bytes(), memfds["/memfd:belay-ledger"].stat().st_size
    script = f"""
import fcntl, os, socket, struct, subprocess
def sealed(content):
    fd = os.memfd_create("copy", os.MFD_ALLOW_SEALING)
    os.write(fd, content)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return fd
host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
host.connect("{box.root}/b")
request = struct.pack("<HH12xQI20x128s33x", 1, {JOB_HOST}, 7, 2, b"copy")
socket.send_fds(host, [request], [sealed({layout!r}), sealed(bytes({ledger_bytes}))])
assert host.recv(8192)[4:8] == bytes(4)
names = dict(os.environ, BELAY_SOCKET="{box.root}/b", BELAY_JOB_ID="7", BELAY_RANK="1", BELAY_SIZE="2")
rank = subprocess.Popen(["{program('api_network')}", "heap_to_heap"], env=names)
print(host.recv(8192)[208:-1].decode())
rank.kill()
"""
    assert "its daemon does not know the job" in box.spawn("python3", "-c", script, **box.home_of(BOB)).finish().stdout
    assert_windows_as_unbroken(box, 2, [stop(box, ALICE, job).stdout])


def test_ranks_frozen_in_the_middle_of_transfers_hold_up_no_other_job(box, cluster, dice):
    jobs = {uid: box.start(2, program("mpi_windows"), options=cluster, **box.home_of(uid)) for uid in (ALICE, BOB)}
    jobs[BOB].wait_for_output("step")
    ranks = json.loads(box.belay("status", "--json", **box.home_of(BOB)).stdout)["jobs"][0]["ranks"]
    for _ in range(6):
        frozen = dice.choice(ranks)["pid"]
        os.kill(frozen, signal.SIGSTOP)
        jobs[ALICE].wait_for_output("step", jobs[ALICE].stdout.count("step") + 2)
        os.kill(frozen, signal.SIGCONT)
        jobs[BOB].wait_for_more("step")
    for uid, job in jobs.items():
        stop(box, uid, job)


def test_scribbler_is_dropped_alone_while_another_users_job_shares_its_link(box, cluster, dice, full):
    victim = box.start(2, program("mpi_windows"), options=[*cluster, "--stats"], **box.home_of(ALICE))
    victim.wait_for_output("step")
    bob = box.home_of(BOB)
    for _ in range(60 if full else 6):
        before = box.daemons[0].stderr.count("dropped pid")
        bob["env"]["SEED"] = str(dice.randrange(1 << 32))
        job = box.start(2, program("api_network"), "scribbles", options=cluster, **bob)
        wait_until(lambda: box.daemons[0].stderr.count("dropped pid") > before or job.popen.poll(), "it to be caught")
        job.popen.terminate()
        job.finish(None)
        victim.wait_for_more("step")
    assert "link_resets=0" in stop(box, ALICE, victim).stderr
    assert_windows_as_unbroken(box, 2, [victim.stdout])


def test_clients_that_stall_or_never_read_are_dropped_alone(box, service):
    daemon = service(None, "--client-timeout", "2s")
    victim = box.start(2, program("mpi_churn"), **box.home_of(ALICE))
    victim.wait_for_output("step")
    script = f"""
import os, socket, struct
def connect():
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.connect(os.environ["BELAY_SOCKET"])
    return client
hello = struct.pack("<HH12xII185x", 1, {HELLO}, 2, 2)
silent, halfway, deaf = connect(), connect(), connect()
halfway.send(hello[:100])
try:
    for _ in range(100000):
        deaf.send(hello)
except ConnectionError:
    print("cut off")
print(silent.recv(1), halfway.recv(8192)[208:-1].decode())
"""
    output = box.spawn("python3", "-c", script, **box.home_of(BOB)).finish().stdout
    assert output == "cut off\nb'' a control message is malformed\n"
    assert all(cause in daemon.stderr for cause in ("said nothing", "does not read", "malformed"))
    box.belay("checkpoint", "job", **box.home_of(ALICE))
    stop(box, ALICE, victim)


def test_limits_refuse_at_once_by_name_count_for_each_user_and_are_given_back(box, service):
    service(None, "--endpoints", 4, "--shared-memory", "350M", "--connections", 12)
    alice, bob = box.home_of(ALICE), box.home_of(BOB)
    job = box.start(3, program("mpi_cases"), "waits", **alice)
    job.wait_for_output("ready", 3)
    refusal = box.belay("run", "-n", 2, "touch", "ran", status=125, **alice).stderr
    assert f"allows a user 4 endpoints (ranks and guests) on this node, and user {ALICE} has 3 and needs 2" in refusal
    assert not (alice["cwd"] / "ran").exists()
    assert "allows a user 12 connections" in box.belay("run", "-n", 4, "true", status=125, **alice).stderr
    box.belay("run", "-n", 4, "true", **bob)

    output = box.belay("run", "-n", 1, program("api_network"), "allocates_until_refused", **bob).stdout
    assert "allows a user 350 MiB of shared memory" in output and 1 <= int(output.split(",")[0]) <= 3
    assert output.endswith("passed\n")

    os.seteuid(BOB)
    try:
        held = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(12)]
        for client in held:
            client.connect(box.environment["BELAY_SOCKET"])
            client.send(struct.pack("<HH12xII185x", 1, HELLO, 2, 2))
    finally:
        os.seteuid(0)
    assert "allows a user 12 connections" in box.belay("status", status=1, **bob).stderr
    box.belay("checkpoint", "job", **alice)
    for client in held:
        client.close()
    stop(box, ALICE, job)
    box.belay("run", "-n", 4, "true", **alice)
    box.belay("status", **bob)


def test_queues_that_the_daemon_fills_count_against_their_user(box, service):
    service("a", "--shared-memory", "1M")
    job = box.start(9, program("mpi_cases"), "communicators", options=box.hosts("a:1", "b:8")).finish(None)
    assert job.status != 0 and f"take user {box.uid} above belayd's shared_memory" in job.stderr


def test_pages_that_the_daemon_paid_for_are_freed_although_their_user_holds_on_to_them(box, service):
    service("a")
    job = box.start(2, program("mpi_windows"), options=box.hosts("a", "b"))
    job.wait_for_output("step")
    rank = box.pid_on("a", "mpi_windows")
    (inbox,) = [fd for fd, name in descriptors(rank).items() if "inbox" in name]
    with open(f"/proc/{rank}/fd/{inbox}") as held:
        assert os.fstat(held.fileno()).st_blocks > 0
        box.write("stop")
        job.finish()
        wait_until(lambda: os.fstat(held.fileno()).st_blocks == 0, "the pages to be freed")


def test_running_job_comes_back_above_limits_that_were_lowered(box, service):
    daemon = service()
    job = box.start(3, program("api_memory"), "churn")
    job.wait_for_output("stepped")
    daemon.popen.terminate()
    daemon.finish()
    service(None, "--endpoints", 1, "--shared-memory", "1M")
    box.rank_pids()
    box.belay("checkpoint", "job")
    assert "endpoints" in box.belay("run", "-n", 1, "true", status=125).stderr
    box.write("stop")
    assert job.finish().stdout.count("passed") == 3
