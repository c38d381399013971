"""Daemons that are killed, restarted or replaced under running jobs."""

import json
import os
import re
import signal
import socket
import struct
import time

import pytest
from harness import program, read_proc, wait_until
from network import assert_windows_as_unbroken
from test_checkpoint import assert_same_as_unbroken

CONTROL_HELLO = 43


def kill_a_daemon(box, dice):
    """A private one, which its job replaces."""
    try:
        os.kill(dice.choice(wait_until(lambda: box.pids_of("belayd"), "a daemon")), signal.SIGKILL)
    except ProcessLookupError:
        pass  # it had been killed before


def check_churn(box, name, ranks, outputs):
    if name == "api_memory":
        assert outputs[-1].count("passed") == ranks
    else:
        (assert_same_as_unbroken if name == "mpi_churn" else assert_windows_as_unbroken)(box, ranks, outputs)


CHURNS = [("api_memory", ["churn"]), ("mpi_churn", []), ("mpi_windows", [])]


@pytest.mark.parametrize("nodes", ["", "abcd"])
@pytest.mark.parametrize("name, arguments", CHURNS)
def test_daemons_killed_at_start_up_and_in_checkpoints_lose_nothing(box, dice, full, name, arguments, nodes):
    hosts = box.hosts(*nodes) if nodes else []
    job = box.start(5, program(name), *arguments, options=[*hosts, "--every", "150ms"])
    wait_until(lambda: len(box.pids_of(name)) == 5, "the ranks to start")
    for _ in range(600 if full else 40):
        kill_a_daemon(box, dice)
        time.sleep(dice.expovariate(1 / 0.08))
    job.wait_for_more("step")
    wait_until(lambda: box.belay("checkpoint", "ck", "--stop", status=None).status == 0, "a checkpoint")
    outputs = [job.finish(75).stdout]

    job = box.restart(*hosts, "--every", "never")
    wait_until(lambda: len(box.pids_of(name) + box.pids_of("belay-restore")) == 5, "the ranks to be restored")
    for _ in range(5):
        kill_a_daemon(box, dice)
        time.sleep(dice.uniform(0, 0.03))
    job.wait_for_more("step")
    box.write("stop")
    check_churn(box, name, 5, [*outputs, job.finish().stdout])


@pytest.mark.parametrize("occasion", ["start", "restart", "return"])
@pytest.mark.sampled
def test_daemon_replaced_before_each_step_of_attaching_loses_nothing(box, occasion):
    hosts = box.hosts("a", "b")
    armed, stalled = box.work / "armed", box.work / "stalled"

    def start():
        settings = {"LD_PRELOAD": program("stalls.so"), "BELAY_LANES": "0"}  # a lane's messages never end
        return box.start(2, program("api_memory"), "churn", options=hosts, env=settings)

    def ranks_there():
        status = box.belay("status", "--json", status=None, env=box.on_node("b"))
        jobs = json.loads(status.stdout)["jobs"] if status.status == 0 else []
        return {rank["rank"]: rank["state"] for job in jobs for rank in job["ranks"]}

    def replace_daemon():
        pid = box.pid_on("b", "belayd")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not read_proc(pid, "environ"), "the daemon to end")
        wait_until(ranks_there, "the next daemon to know the job")

    def finish(job):
        job.wait_for_more("step")
        box.write("stop")
        assert job.finish().stdout.count("passed") == 2
        (box.work / "stop").unlink()
        wait_until(lambda: not box.processes(), "the job's daemons to end")

    if occasion != "start":
        job = start()
        job.wait_for_output("step")
    if occasion == "restart":
        box.belay("checkpoint", "ck", "--stop")
        job.finish(75)
    for number in range(1, 40):
        box.write("armed", f"{number:8}")
        if occasion == "return":
            replace_daemon()
        else:
            job = start() if occasion == "start" else box.restart("--force", *hosts)  # we both write "armed"
        wait_until(lambda: stalled.exists() or ranks_there().get(1) == "running", "rank 1 to stall or to run")
        if has_stalled := stalled.exists():
            replace_daemon()
        armed.unlink()
        if occasion == "return":
            wait_until(lambda: ranks_there().get(1) == "running" or job.popen.poll() is not None, "rank 1 to run")
            job.wait_for_more("step")
        else:
            finish(job)
        stalled.unlink(missing_ok=True)
        if not has_stalled:
            break
    if occasion == "return":
        finish(job)
    assert 5 < number < 39


def test_job_goes_on_under_daemons_that_an_administrator_restarts(box, service):
    daemons = {node: service(node, key="k" * 40) for node in "ab"}
    jobs = [box.spawn_belay("run", "-n", 2, *box.hosts(*order), program("mpi_windows")) for order in ("ab", "ba")]
    for stop, nodes in ((signal.SIGTERM, "a"), (signal.SIGKILL, "b"), (signal.SIGKILL, "ab")):
        for job in jobs:
            job.wait_for_more("step")
        for node in nodes:
            daemons[node].popen.send_signal(stop)
            daemons[node].finish(None)
        daemons.update({node: service(node, key="k" * 40) for node in nodes})
        for node in nodes:
            wait_until(lambda: daemons[node].stderr.count("has come back") == 2, "both jobs to come back")
    box.write("stop")
    for job in jobs:
        assert_windows_as_unbroken(box, 2, [job.finish().stdout])


def test_one_node_runs_on_while_its_daemon_is_away_and_is_saved_afterwards(box, service):
    daemon = service()
    job = box.start(2, program("mpi_churn"))
    job.wait_for_output("step", 30)
    box.belay("checkpoint", "job")
    pids = box.rank_pids()
    daemon.popen.kill()
    daemon.finish(None)
    job.wait_for_output("step", job.stdout.count("step") + 20)
    service()
    assert box.rank_pids() == pids and box.jobs()[0]["generation"] == 1
    assert "checkpoint 2 " in box.belay("checkpoint", "job").stdout
    box.write("stop")
    assert_same_as_unbroken(box, 2, [job.finish().stdout])


@pytest.mark.parametrize("nodes", ["", "ab"])
def test_daemon_that_stays_away_is_an_error(box, service, nodes):
    daemon = service(*nodes[:1])
    hosts = box.hosts(*nodes) if nodes else []
    job = box.start(2, program("mpi_cases"), "waits", options=[*hosts, "--node-timeout", "3s"])
    job.wait_for_output("ready", 2)
    daemon.popen.kill()
    assert re.search("has lost its daemon, and none has come back within 3 s|node a is lost", job.finish(1).stderr)


def test_socket_that_nothing_serves_is_an_error(box, service):
    """As when systemd holds the socket and the service does not start."""
    daemon = service()
    job = box.start(2, program("mpi_cases"), "waits", options=["--node-timeout", "3s"])
    job.wait_for_output("ready", 2)
    daemon.popen.terminate()
    daemon.finish()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(box.environment["BELAY_SOCKET"])
        os.chmod(box.environment["BELAY_SOCKET"], 0o666)
        listener.listen()
        status = box.spawn_belay("status")
        assert "none has come back within 3 s: nothing answers at" in job.finish(1).stderr
        assert "belayd has not answered for 15 s" in status.finish(1).stderr


@pytest.mark.parametrize("manner", [{}, {"AT_ONCE": "1"}], ids=["exit", "_exit"])
def test_last_words_of_a_rank_that_exits_while_its_daemon_is_away_arrive(box, service, manner):
    daemon = service("a")
    job = box.start(2, program("api_network"), "leaves_on_cue", options=box.hosts("a", "b"), env=manner)
    job.wait_for_output("ready", 2)
    daemon.popen.kill()
    daemon.finish(None)
    box.write("leave")
    job.wait_for_output("leaving")
    service("a")
    assert job.finish().stdout.count("passed") == 2


@pytest.mark.parametrize("nodes", ["a", "abc"])
def test_guests_outlive_a_daemon_and_one_that_died_meanwhile_is_missed(box, service, nodes):
    def visit(manner):
        return box.spawn(program("api_network"), "guest", manner, env=box.on_node(nodes[-1]))

    def refusal():
        return box.belay("checkpoint", "ck", status=None).stderr

    daemons = [service(node) for node in nodes]
    job = box.start(3, program("api_network"), "serves_guests", options=box.hosts(*nodes))
    job.wait_for_output("ready", 3)
    guests = []
    for number in (3, 4):
        guests.append(visit("stays"))
        guests[-1].wait_for_output(f"joined as {number}")
    for daemon in daemons:
        daemon.popen.kill()
        daemon.finish(None)
    guests[1].popen.kill()
    guests[1].finish(None)
    for node in nodes:
        service(node)
    wait_until(lambda: f"pid {guests[0].pid} " in refusal(), "the guest that lives to be the one that is named")
    box.write("leave")
    guests[0].finish()
    wait_until(lambda: refusal() == "", "a checkpoint")
    assert visit("ends").finish().stdout == "joined as 5\n"
    assert job.finish().stdout.count("passed") == 3


def test_client_of_another_protocol_is_told_both_versions(box, service):
    service()

    def answer_to(oldest, newest):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(box.environment["BELAY_SOCKET"])
            client.send(struct.pack("<HH12xII184x", 1, CONTROL_HELLO, oldest, newest) + b"9.1.0\0")
            answer = client.recv(8192)
        return (*struct.unpack_from("<4xi12xI", answer), answer[208:-1].decode())

    release = box.belay("--version").stdout.split()[1]
    assert answer_to(1, 9) == (0, 3, release) and answer_to(2, 2) == (0, 2, release)
    error, _, text = answer_to(8, 9)
    assert error < 0 and f"belayd {release} speaks protocols 2 to 3, and Belay 9.1.0 speaks 8 to 9" in text


def test_peer_of_another_protocol_is_named_with_both_versions(box, service):
    service("a")
    daemon = service("b", "--ports", "27500-27599")
    job = box.start(2, program("mpi_cases"), "waits", options=[*box.hosts("a", "b"), "--node-timeout", "4s"])
    job.wait_for_output("ready", 2)
    listening = re.findall(r"0100007F:(\w+) 0+:0+ 0A", read_proc(daemon.pid, "net/tcp"))
    port = min(number for number in (int(text, 16) for text in listening) if 27500 <= number <= 27599)
    host = box.pid_on("b", "belay-ckptd")
    os.kill(host, signal.SIGSTOP)  # or it would be the first to give up
    daemon.popen.kill()
    daemon.finish(None)
    with socket.create_server(("127.0.0.1", port)) as newer:
        newer.settimeout(0.1)
        while job.popen.poll() is None:
            try:
                with newer.accept()[0] as call:
                    call.sendall(struct.pack("<IBBB153x", 0x77796C62, 8, 9, 1))
            except TimeoutError:
                pass
    assert re.search(r"node b is lost: .*it speaks wire protocols 8 to 9, and belayd \S+ here 1 to 3", job.stderr)
