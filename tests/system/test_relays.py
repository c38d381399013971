"""The tree of relays. With the tests' fan-out of 2, "a" starts "b" and "c", and "d" starts "e" and "f"."""

import os
import re
import signal

import pytest
from harness import SOURCE, program, read_proc, wait_until
from recovering import ROLLED_BACK, finish_race, start_race, wait_for_new_steps, wait_for_notice
from test_moves import migrate
from test_rollback import RESTART, kill_node, nodes_of, processes_on, signal_all


def edit_launcher(box, line):
    launcher = box.root / "launcher"
    launcher.write_text(launcher.read_text().replace("shift", f"shift\n{line}"))


def relay_on(box, node):
    ckptds = [pid for pid, name in processes_on(box, node).items() if name == "belay-ckptd"]
    return next(pid for pid in ckptds if set(map(int, read_proc(pid, f"task/{pid}/children").split())) & set(ckptds))


def test_each_host_starts_no_more_than_the_fan_out_and_output_comes_whole(box):
    hosts = box.hosts(*"abcdef")
    edit_launcher(box, 'echo "${BELAY_SOCKET#$BELAY_TEST}" >"caller-of-$node"')
    job = box.start(6, "sh", "-c", "seq -f $PMI_RANK:%g 100000", options=hosts).finish()
    assert [(box.work / f"caller-of-{node}").read_text().strip() for node in "abcdef"] == ",-a,-a,,-d,-d".split(",")
    for rank in range(6):
        assert re.findall(rf"^{rank}:(\d+)$", job.stdout, re.MULTILINE) == [str(line) for line in range(1, 100001)]


def test_hosts_that_cannot_start_each_other_are_all_started_from_the_first(box):
    hosts = box.hosts(*"abcdef")
    edit_launcher(box, '[ "$BELAY_SOCKET" = "$BELAY_TEST" ] || exit 255')
    job = start_race(box, 6, *hosts)
    assert "Trying again, with every host started from this one" in job.stderr
    finish_race(box, job, 6)


@pytest.mark.parametrize("fault", ["stalled", "killed", "frozen"])
@pytest.mark.sampled
def test_lost_relay_costs_only_its_own_host(box, fault):
    job = start_race(box, 6, *RESTART, *box.hosts(*"abcdef"), "--spare", "x,y,z", "--node-timeout", "4s")
    box.belay("checkpoint", "job")
    relay = relay_on(box, "d")
    leased = {pid for node in "def" for pid, name in processes_on(box, node).items() if name == "belay-ckptd"} - {relay}
    if fault == "killed":
        kill_node(box, "d")
    else:
        os.kill(relay, signal.SIGSTOP)
    if fault == "stalled":  # a host whose own lease had outlasted the stall would be kept
        assert len(leased) == 3
        wait_until(lambda: not any(read_proc(pid, "cmdline") for pid in leased), "the leases that it carries to end")
        signal_all([relay], signal.SIGCONT)
    wait_for_notice(job, ROLLED_BACK)
    wait_for_new_steps(job)
    assert nodes_of(box) == list("abcxef")
    finish_race(box, job, 6)


def test_one_more_rollback_finds_all_hosts_that_went_down_with_their_relay(box):
    job = start_race(box, 6, *RESTART, *box.hosts(*"abcdef"), "--spare", "x,y,z", "--node-timeout", "2s")
    edit_launcher(box, 'case $node in e) exit 255;; f) sleep 1; exit 255;; esac')
    os.kill(relay_on(box, "d"), signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK, 2)
    wait_for_new_steps(job)
    assert nodes_of(box) == list("abcxyz") and job.stderr.count(ROLLED_BACK) == 2
    finish_race(box, job, 6)


def test_job_without_recovery_names_the_relay_that_is_lost(box):
    job = box.start(6, program("mpi_cases"), "waits", options=box.hosts(*"abcdef"))
    job.wait_for_output("ready", 6)
    os.kill(relay_on(box, "d"), signal.SIGKILL)
    assert "node d is lost" in job.finish(1).stderr


def test_many_keys_are_fetched_in_pages_also_after_a_move_and_a_restart(box):
    script = box.write("keys.py", (SOURCE / "tests/system/real/keys.py").read_text())

    box.write("ask")
    job = box.start(6, "/usr/bin/python3", script, options=box.hosts(*"abcdef"))
    job.wait_for_output("answered")
    for count, (source, target) in enumerate(["ex", "ay"], 2):
        assert ("One of its relays" in migrate(box, source, target).stdout) == (source == "a")
        box.write("ask")
        job.wait_for_output("answered", count)
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    box.write("ask")
    job = box.restart(*box.hosts(*"pqrs"))
    job.wait_for_output("answered")
    box.write("stop")
    job.finish()


def test_fan_out_that_makes_no_tree_is_named(box):
    assert "BELAY_FAN_OUT must be" in box.belay("run", "true", env={"BELAY_FAN_OUT": "1"}, status=2).stderr
