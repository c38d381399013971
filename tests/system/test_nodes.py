"""Jobs on several nodes, as an ordinary user. The nodes are daemons that meet on loopback."""

import hashlib
import hmac
import os
import re
import signal
import socket
import struct
import time
from pathlib import Path

import pytest
from harness import NOBODY, gib_available, program, read_proc, traffic, wait_until
from network import assert_windows_as_unbroken, break_connections, descriptors, is_listening, tcp_sockets
from test_api import MEMORY_SCENARIOS, MESSAGE_SCENARIOS
from test_checkpoint import assert_same_as_unbroken
from test_mpi import SCENARIOS as MPI_SCENARIOS

HEAP_BYTES = (5 << 20) + 3
CONTROL_NODE = 37
HANDSHAKE = struct.Struct("<IHBBQQQ32s64s32s")


def run_on(box, nodes, ranks, *command, options=(), **more):
    return box.start(ranks, *command, options=[*box.hosts(*nodes), "--stats", *options], **more)


@pytest.mark.parametrize("scenario", MESSAGE_SCENARIOS)
def test_messages(box, scenario):
    assert run_on(box, "ab", 2, program("api_messages"), scenario).finish().stdout == "passed\n" * 2


@pytest.mark.parametrize("scenario", [*MEMORY_SCENARIOS, "put_and_get_while_target_computes", "put_and_get_on_heap"])
def test_memory(box, scenario):
    assert run_on(box, "abc", 3, program("api_memory"), scenario).finish().stdout == "passed\n" * 3


@pytest.mark.parametrize("scenario", MPI_SCENARIOS)
def test_mpi(box, scenario):
    box.write("stop")
    assert run_on(box, "ab", 3, program("mpi_cases"), scenario).finish().stdout.count("passed") == 3


@pytest.mark.parametrize("nodes", ["a", "ab"])
@pytest.mark.parametrize("scenario", ["accesses_keep_their_order", "heap_is_freed_and_made_again"])
def test_heap(box, scenario, nodes):
    assert run_on(box, nodes, 2, program("api_network"), scenario).finish().stdout == "passed\n" * 2


def test_belay_copies_nothing_between_two_heaps(box):
    counters = traffic(run_on(box, "ab", 2, program("api_network"), "heap_to_heap").finish().stderr)
    assert counters["heap_bytes"] == counters["socket_bytes"] == 4 * HEAP_BYTES
    assert counters["staged_bytes"] == counters["stream_bytes"] == 0 and counters["relayed_bytes"] < 100


@pytest.mark.parametrize("memory", ["the_heap", "other_memory"])
@pytest.mark.slow
@pytest.mark.hungry
def test_message_over_4_gib(box, memory, full):
    if memory == "the_heap" and not full:
        pytest.skip("filling 8 GiB of shared memory is slow, so it runs with --full")
    if gib_available() < 10:
        pytest.skip("it needs 10 GiB of memory")
    job = run_on(box, "ab", 2, program("api_network"), f"over_4_gib_in_{memory}").finish(timeout=600)
    assert traffic(job.stderr)["socket_bytes"] > 1 << 32


def test_stalled_receiver_stalls_no_other_pair_and_grows_no_daemon(box):
    job = run_on(box, "ab", 4, program("api_network"), "stalled_receiver")
    job.wait_for_output("others went on")
    for daemon in box.pids_of("belayd"):
        assert int(re.search(r"RssAnon:\s+(\d+)", read_proc(daemon, "status"))[1]) < 8000  # KiB; 160 MB are waiting
    box.write("read")
    assert job.finish().stdout.count("passed") == 4


def test_what_a_rank_sent_arrives_before_the_news_of_its_end(box):
    assert run_on(box, "abcd", 4, program("api_network"), "last_words_arrive").finish().stdout == "passed\n" * 3


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_mpi_windows_use_our_put_and_get_and_the_heap(box, nodes):
    job = run_on(box, nodes, 2, program("mpi_windows"), 8).finish()
    assert_windows_as_unbroken(box, 2, [job.stdout])
    counters = traffic(job.stderr)
    assert counters["one_sided"] > 8 * 2 * 20 and counters["direct_bytes" if nodes == "a" else "heap_bytes"] > 1 << 20


@pytest.mark.parametrize("nodes", ["a", "abc"])
def test_mpi_windows_work_from_several_threads(box, nodes):
    assert run_on(box, nodes, 3, program("mpi_windows"), "threads").finish().stdout == "passed\n" * 3


def test_heap_min_keeps_mallocs_promises(box):
    assert box.start(1, program("allocations"), options=["--heap-min", "64 KiB"]).finish().stdout == "passed\n"


def test_heap_min_spares_copies_and_survives_a_move(box):
    job = run_on(box, "ab", 4, program("mpi_windows"), options=["--heap-min", "64k"])
    job.wait_for_output("step", 8)
    box.belay("checkpoint", "job", "--stop")
    first = traffic(job.finish(75).stderr)
    restarted = box.restart(*box.hosts(*"cde"), "--stats")
    restarted.wait_for_output("step", 8)
    box.write("stop")
    second = traffic(restarted.finish().stderr)
    assert second["heap_bytes"] > first["heap_bytes"] > 1 << 20 and second["staged_bytes"] < second["heap_bytes"] / 10
    assert_windows_as_unbroken(box, 4, [job.stdout, restarted.stdout])


@pytest.mark.parametrize("name, arguments", [("api_memory", ["churn"]), ("mpi_churn", []), ("mpi_windows", [])])
@pytest.mark.sampled
def test_job_moves_between_random_sets_of_nodes(box, dice, full, name, arguments):
    job, outputs = run_on(box, "ab", 4, program(name), *arguments), []
    for _ in range(40 if full else 6):
        job.wait_for_output("step")
        box.belay("checkpoint", "job")
        time.sleep(dice.uniform(0, 0.03))
        box.belay("checkpoint", "job", "--stop")
        outputs.append(job.finish(75).stdout)
        nodes = dice.sample("abcdef", dice.randrange(5))
        job = box.restart(*(box.hosts(*nodes) if nodes else []))
    job.wait_for_output("step")
    box.write("stop")
    outputs.append(job.finish().stdout)
    if name == "api_memory":
        assert job.stdout.count("passed") == 4
    else:
        (assert_same_as_unbroken if name == "mpi_churn" else assert_windows_as_unbroken)(box, 4, outputs)


def test_broken_connections_lose_repeat_and_reorder_nothing(box, dice, full):
    job = run_on(box, "abc", 3, program("api_memory"), "churn", options=["--every", "300ms"])
    job.wait_for_output("stepped")
    victims = box.pids_of("belayd") + box.rank_pids()
    for _ in range(2000 if full else 200):
        time.sleep(dice.uniform(0, 0.03))
        break_connections(dice.choice(victims))
    box.write("stop")
    assert job.finish().stdout.count("passed") == 3
    # The program may end in the middle of a periodic checkpoint.
    assert all("has ended" in line for line in job.stderr.splitlines() if "abandoned" in line), job.stderr
    if os.geteuid() != 0 and traffic(job.stderr)["link_resets"] == 0:
        pytest.skip("this user may not reach into the daemons to break their connections")
    assert traffic(job.stderr)["link_resets"] > 20


def test_rank_on_any_node_can_ask_for_a_checkpoint_or_refuse_one(box):
    job = run_on(box, "abc", 3, program("api_memory"), "asks_for_its_own_checkpoint").finish()
    assert job.stdout.count("continued") == 3
    assert re.search(r"rank \d \(node [abc], pid \d+\) has a TCP socket", job.stderr)
    assert box.rerun(*box.hosts("x", "y")).finish().stdout.count("restarted") == 3


def test_idle_engine_sleeps(box):
    job = run_on(box, "ab", 2, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 2)
    threads = [task for pid in box.pids_of("belayd") for task in Path(f"/proc/{pid}/task").iterdir()]
    engines = [task for task in threads if (task / "comm").read_text() == "belayd-engine\n"]
    assert len(engines) == 2
    for engine in engines:
        wait_until(lambda: "State:\tS" in (engine / "status").read_text(), "the engine to sleep")
    box.write("stop")
    job.finish()


@pytest.mark.parametrize("victim", ["belay-ckptd", "rank", "run"])
def test_loss_on_one_node_ends_the_job_names_it_and_leaves_nothing(box, victim):
    job = run_on(box, "abc", 3, program("mpi_windows"))
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    pid = {"run": job.pid, "rank": box.rank_pids()[1]}.get(victim) or box.pid_on("b", victim)
    os.kill(pid, signal.SIGKILL)
    status, message = {
        "belay-ckptd": (1, "node b is lost: its launcher"),
        "rank": (137, f"node b: rank 1 (pid {pid}) was killed by signal 9"),
        "run": (-signal.SIGKILL, ""),
    }[victim]
    assert message in job.finish(status).stderr
    wait_until(lambda: not box.processes(), "every process to end")
    box.write("stop")
    box.restart(*box.hosts("a", "c")).finish()


def test_node_that_stops_answering_is_named(box):
    job = run_on(box, "abc", 3, program("mpi_cases"), "waits", options=["--node-timeout", "3s"])
    job.wait_for_output("ready", 3)
    daemon = box.pid_on("c", "belayd")
    os.kill(daemon, signal.SIGSTOP)
    try:
        assert re.search("node c is lost: node [ab] has heard nothing from it for 3 s", job.finish(1).stderr)
    finally:
        os.kill(daemon, signal.SIGKILL)


def test_jobs_share_one_link_between_daemons_that_have_the_key_and_leave_nothing(box, service):
    daemons = [service("a", "--device", "absent0", key="k" * 40 + "\n"), service("b", key="k" * 40 + "\r\n")]
    box.belay("run", "-n", 2, *box.hosts("a", "b"), program("mpi_windows"), 2)
    assert "there is no verbs device named absent0, so jobs will use TCP" in daemons[0].stderr
    wait_until(lambda: "memfd" not in read_proc(daemons[0].pid, "maps"), "the daemon to let go")
    idle = len(descriptors(daemons[0].pid))
    jobs = [box.spawn_belay("run", "-n", 2, *box.hosts(*nodes), program("mpi_windows")) for nodes in ("ab", "ba")]
    for job in jobs:
        job.wait_for_output("step", 3)
    wait_until(lambda: sum(not is_listening(each) for each in tcp_sockets(daemons[0].pid)) <= 1, "lanes to be made")
    jobs[0].popen.send_signal(signal.SIGINT)
    jobs[0].finish(130)
    jobs[1].wait_for_output("step", jobs[1].stdout.count("step") + 3)
    box.write("stop")
    jobs[1].finish()
    wait_until(lambda: len(descriptors(daemons[0].pid)) <= idle, "the daemon to close the jobs' descriptors")
    assert "memfd" not in read_proc(daemons[0].pid, "maps") and "link to node" not in daemons[0].stderr


def daemon_card(box, node):
    """Its id, and where it listens."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as tool:
        tool.connect("\0" + box.on_node(node)["BELAY_SOCKET"][1:])
        tool.send(struct.pack("<HH205x", 1, CONTROL_NODE))
        identity, address, port = struct.unpack_from("<16xQ32x4sH", tool.recv(8192))
    return identity, (socket.inet_ntoa(address), port)


def sign(key, data):
    return hmac.digest(hashlib.sha256(key).digest(), data, "sha512")[:32]


def test_only_a_fresh_proof_of_the_key_gets_an_answer(box, service, dice):
    key = b"k" * 40
    service("a", "--ports", "27400-27499", key=key.decode())
    service("b", key=key.decode())
    job = run_on(box, "ab", 2, program("mpi_windows"))
    job.wait_for_output("step", 20)
    (listener, address), (caller, _) = daemon_card(box, "a"), daemon_card(box, "b")
    assert address[0] == "127.0.0.1" and 27400 <= address[1] <= 27499
    fingerprint = struct.unpack_from("<Q", sign(key, b"belay key fingerprint\0"))[0] | 1

    def answer_to(signing_key, stale_nonce=None):
        with socket.create_connection(address, timeout=60) as call:
            magic, version, step, *rest, nonce, card, proof = HANDSHAKE.unpack(call.recv(HANDSHAKE.size))
            assert (version, step) == (0x0301, 1) and not any([*rest, *card, *proof])
            fields = (magic, version, 2, 1, caller, listener, fingerprint, dice.randbytes(32), card)
            call.sendall(HANDSHAKE.pack(*fields, sign(signing_key, HANDSHAKE.pack(*fields, stale_nonce or nonce))))
            return call.recv(HANDSHAKE.size), nonce

    refusal, old_nonce = answer_to(b"another key")
    assert refusal == b"" and answer_to(key, old_nonce)[0] == b""
    assert len(wait_until(lambda: answer_to(key)[0], "the key to be accepted")) == HANDSHAKE.size
    job.wait_for_output("step", job.stdout.count("step") + 3)
    box.write("stop")
    assert_windows_as_unbroken(box, 2, [job.finish().stdout])


def test_host_with_no_daemon_works_beside_one_with_a_key_and_two_keys_are_refused(box, service):
    service("a", key="k" * 40)
    service("b", key="other" * 8)
    box.belay("run", "-n", 2, *box.hosts("a", "private"), program("mpi_windows"), 2)
    refused = box.belay("run", "-n", 2, *box.hosts("a", "b"), "true", status=125)
    assert "nodes a and b have different keys" in refused.stderr


@pytest.mark.parametrize("nodes, visited", [("a", "a"), ("abcd", "d")])
def test_process_joins_from_a_card_and_holds_checkpoints_off_only_while_it_stays(box, nodes, visited):
    def visit(manner, node=visited, **options):
        return box.spawn(program("api_network"), "guest", manner, env=box.on_node(node), **options)

    job = run_on(box, nodes, 4, program("api_network"), "serves_guests")
    job.wait_for_output("ready", 4)
    guest = visit("stays")
    guest.wait_for_output("joined as 4")
    refusal = box.belay("checkpoint", "job", status=1).stderr
    assert f"pid {guest.pid} on node {visited} has joined the job from a business card" in refusal
    box.write("leave")
    guest.finish()
    wait_until(lambda: box.belay("checkpoint", "job", "--stop", status=None).status == 0, "the guest to have left")
    job.finish(75)

    job = box.restart(*box.hosts("x", "y"))
    box.rank_pids()
    assert visit("leaves", "y").finish().stdout == "joined as 5\n"
    visit("ends", "x").finish()
    assert job.finish().stdout.count("passed") == 4


def test_another_user_cannot_join(box, service):
    if os.geteuid() != 0:
        pytest.skip("a second user needs root")
    service()
    job = box.start(2, program("api_network"), "serves_guests")
    job.wait_for_output("ready", 2)
    stranger = box.spawn(program("api_network"), "guest", "ends", user=NOBODY - 1).finish(3)
    assert "not one of this user's" in stranger.stderr
    box.spawn(program("api_network"), "guest", "ends").finish()
    job.finish()
