"""libbelay's own interface. The checks are in the programs."""

import subprocess
from pathlib import Path

import pytest
from harness import PREFIX, program, traffic

MESSAGE_SCENARIOS = """every_layout_and_size truncation to_self order_beyond_credit synchronous_send_waits_for_match
persistent_requests probe_and_claim cancel receive_callbacks descriptors transfers_by_cookie cards_and_peers
close_turns_messages_away sleepers_are_woken pollable_fd threads forked_child_is_refused""".split()

MEMORY_SCENARIOS = "atomics bad_accesses_change_nothing many_regions_stay_apart heap_blocks_never_overlap".split()


@pytest.mark.parametrize("scenario", MESSAGE_SCENARIOS)
def test_messages(box, scenario):
    assert box.start(2, program("api_messages"), scenario).finish().stdout == "passed\n" * 2


@pytest.mark.parametrize("scenario", MEMORY_SCENARIOS)
def test_memory(box, scenario):
    assert box.start(3, program("api_memory"), scenario).finish().stdout == "passed\n" * 3


def test_ended_peer_becomes_an_error_that_names_it(box):
    assert box.start(2, program("api_messages"), "ended_peer_is_named").finish().stdout == "passed\n"


def test_put_and_get_complete_while_the_target_computes(box):
    job = box.start(3, program("api_memory"), "put_and_get_while_target_computes", options=["--stats"]).finish()
    assert traffic(job.stderr)["stream_bytes"] > 12 << 20


def test_receiver_finishes_while_its_sender_computes(box):
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if yama.exists() and int(yama.read_text()) > 1:
        pytest.skip("this kernel forbids cross-memory attach")
    job = box.start(2, program("api_network"), "receiver_finishes_while_its_sender_computes")
    assert job.finish().stdout == "passed\n" * 2


@pytest.mark.parametrize("scenario", ["put_and_get_on_heap", "put_and_get_on_heap_after_many_regions"])
def test_put_and_get_on_the_heap_are_one_copy(box, scenario):
    counters = traffic(box.start(3, program("api_memory"), scenario, options=["--stats"]).finish().stderr)
    assert counters["direct_bytes"] > 12 << 20
    assert counters["stream_bytes"] == counters["attach_bytes"] == 0


@pytest.mark.parametrize("denied", ["both", "write"])
@pytest.mark.parametrize("scenario", ["every_layout_and_size", "truncation", "transfers_by_cookie"])
def test_large_messages_with_attach_denied(box, scenario, denied):
    command = [program("deny_attach"), denied, program("api_messages"), scenario]
    counters = traffic(box.start(2, *command, options=["--stats"]).finish().stderr)
    assert counters["stream_bytes"] > 1 << 20
    assert denied == "write" or counters["attach_bytes"] == 0


def test_program_asks_for_a_checkpoint_and_hears_the_events(box):
    first = box.start(3, program("api_memory"), "asks_for_its_own_checkpoint").finish()
    assert first.stdout.count("continued") == 3
    assert box.rerun().finish().stdout.count("restarted") == 3


def test_program_stops_itself(box):
    assert box.start(3, program("api_memory"), "stops_itself").finish(75).stdout == ""
    assert box.restart().finish().stdout == "passed\n" * 3


def test_open_outside_a_job_says_how_to_start_one(box):
    assert "start it with `belay run`" in box.spawn(program("api_messages"), "cancel").finish(3).stderr


def test_library_needs_only_libc_and_versions_every_symbol():
    library = PREFIX / "lib/libbelay.so.1"
    headers = subprocess.check_output(["objdump", "-p", library], text=True).split()
    needed = {name for tag, name in zip(headers, headers[1:]) if tag == "NEEDED"}
    assert needed <= {"libc.so.6", "ld-linux-x86-64.so.2"}
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    exported = [line.split()[2] for line in listing.splitlines() if line.split()[1] != "A"]
    header = "".join((PREFIX / "include/belay" / name).read_text() for name in ("belay.h", "interpose.h"))
    later = {"belay_join": "BELAY_1.1", "belay_test": "BELAY_1.1", "belay_interpose": "BELAY_1.2"}
    assert len(exported) > 40
    for symbol in exported:
        name, version = symbol.split("@@")
        assert version == (later.get(name, "BELAY_1.0") if f"{name}(" in header else "BELAY_PRIVATE"), symbol


def test_example_runtime_builds_outside_the_tree_and_survives_a_move(box):
    flags = "-std=c11 -pedantic -Wall -Wextra -Werror"
    build = f"cc {flags} {PREFIX}/share/belay/runtime.c $(pkg-config --cflags --libs belay) -o runtime"
    box.spawn("sh", "-c", build, env={"PKG_CONFIG_PATH": PREFIX / "lib/pkgconfig"}).finish()
    unbroken = box.belay("run", "-n", 3, "./runtime", 2000).stdout
    first = box.start(3, "./runtime", 2000)
    first.wait_for_output("step")
    box.belay("checkpoint", "job", "--stop")
    assert first.finish(75).stdout + box.restart(*box.hosts("a", "b")).finish().stdout == unbroken
    assert len(set(unbroken.split())) == 41
