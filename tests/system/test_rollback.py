"""--recovery restart, and what --recovery replay does about a node: the whole job goes back by itself."""

import os
import re
import signal

import pytest
from harness import program, read_proc, wait_until
from recovering import ROLLED_BACK, finish_race, start_race, wait_for_new_steps, wait_for_notice

RESTART = ("--recovery", "restart")

# Like ssh, it has a connection that can fall silent, and the node does not hear that the launcher was killed.
SEVERABLE_LAUNCHER = """#!/bin/sh
node=$1
shift
export BELAY_SOCKET=$BELAY_TEST-$node BELAY_INTERFACE=lo
cat | "$@" | cat
"""


def nodes_of(box):
    return [rank["node"] for rank in box.jobs()[0]["ranks"]]


def processes_on(box, node):
    """A restored process has the environment of the node that it began on, so its ckptd's counts."""
    marker, names = f"BELAY_SOCKET={box.socket}-{node}\0", box.processes()

    def is_there(pid):
        above = pid
        while above in names and names[above] != "belay-ckptd":
            above = int((re.findall(r"PPid:\s+(\d+)", read_proc(above, "status")) or [0])[0])
        return marker in read_proc(above if above in names else pid, "environ")

    return {pid: name for pid, name in names.items() if is_there(pid)}


def signal_all(pids, number):
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass  # it went with its parent


def kill_node(box, node):
    doomed = processes_on(box, node)
    signal_all(doomed, signal.SIGSTOP)
    signal_all(doomed, signal.SIGKILL)


def is_alive(pid):
    return not re.search(r"^$|State:\s+Z", read_proc(pid, "status").strip()[:200])


def test_job_rolls_back_by_itself_and_its_files_with_it(box):
    job = start_race(box, 3, *RESTART, "--every", "200ms", habit="own_file")
    wait_until(box.generations, "a checkpoint")
    for count in (1, 2):
        os.kill(box.rank_pids()[count], signal.SIGKILL)
        wait_for_notice(job, ROLLED_BACK, count)
        wait_for_new_steps(job)
    last = finish_race(box, job, 3)
    notice = rf"rank 2 .* by signal 9 \(Killed\); {ROLLED_BACK} to checkpoint \d+ \(2 of at most 10"
    assert re.search(notice, job.stderr)
    assert (box.work / "diary.0").read_text() == "".join(f"0 {step}\n" for step in range(1, last + 1))


def test_rollbacks_are_bounded(box):
    job = box.start(2, program("mpi_race"), "crash", options=[*RESTART, "--max-restarts", 2])
    job.finish(128 + signal.SIGSEGV)
    assert job.stderr.count(f"{ROLLED_BACK} to the beginning") == 2 and "--max-restarts allows no more" in job.stderr


def test_what_the_program_or_the_user_chose_is_not_recovered_from(box):
    assert ROLLED_BACK not in box.start(2, "sh", "-c", "exit 7", options=RESTART).finish(7).stderr
    job = start_race(box, 2, *RESTART)
    job.popen.send_signal(signal.SIGINT)
    assert ROLLED_BACK not in job.finish(128 + signal.SIGINT).stderr
    job = start_race(box, 2, *RESTART)
    box.belay("checkpoint", "job", "--stop")
    assert ROLLED_BACK not in job.finish(75).stderr


def test_damaged_checkpoint_gives_way_to_the_one_before(box):
    job = start_race(box, 2, *RESTART)
    for _ in range(2):
        box.belay("checkpoint", "job")
    next(box.work.glob("ck/*2/launch")).write_text("damaged")
    os.kill(box.rank_pids()[0], signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    finish_race(box, job, 2)
    assert "Trying checkpoint 1" in job.stderr


@pytest.mark.parametrize("recovery", ["restart", "replay"])
@pytest.mark.sampled
def test_lost_node_is_replaced_by_a_spare_and_then_by_those_that_remain(box, recovery):
    options = ["--recovery", recovery, *box.hosts("a", "b"), "--spare", "c", "--node-timeout", "2s"]
    job = start_race(box, 4, *options)
    box.belay("checkpoint", "job")
    for count, (victim, after) in enumerate([("a", "ccbb"), ("b", "cccc")], 1):
        kill_node(box, victim)
        wait_for_notice(job, ROLLED_BACK, count)
        wait_for_new_steps(job)
        assert nodes_of(box) == list(after)
    finish_race(box, job, 4)
    assert "c takes the place of a" in job.stderr and "going on without b" in job.stderr


def test_spare_that_does_not_start_is_passed_over(box):
    options = [*RESTART, *box.hosts("a", "b"), "--spare", "broken,c", "--node-timeout", "2s"]
    launcher = box.root / "launcher"
    launcher.write_text(launcher.read_text().replace("shift", 'shift\n[ "$node" != broken ] || exit 255'))
    job = start_race(box, 2, *options)
    kill_node(box, "b")
    wait_for_notice(job, ROLLED_BACK, 2)
    wait_for_new_steps(job)
    assert nodes_of(box) == ["a", "c"]
    finish_race(box, job, 2)


def test_node_that_is_cut_off_is_dead_before_it_is_replaced(box):
    """Nothing on it can act but the kernel: its ckptd and daemon are stopped, and its ranks run on."""
    launcher = box.write("launcher", SEVERABLE_LAUNCHER)
    launcher.chmod(0o755)
    options = [*RESTART, "--hosts", "a,b", "--launcher", launcher, "--spare", "c", "--node-timeout", "2s"]
    job = start_race(box, 2, *options, habit="own_file")
    box.belay("checkpoint", "job")
    old_rank = box.rank_pids()[1]
    frozen = [pid for pid in processes_on(box, "b") if pid != old_rank]
    signal_all(frozen, signal.SIGSTOP)
    wait_until(lambda: processes_on(box, "c"), "the spare to be called")
    assert not is_alive(old_rank)
    wait_for_new_steps(job)
    signal_all(frozen, signal.SIGCONT)
    last = finish_race(box, job, 2)
    assert (box.work / "diary.1").read_text() == "".join(f"1 {step}\n" for step in range(1, last + 1))


def test_leases_outlast_a_job_that_the_user_has_suspended(box):
    job = start_race(box, 2, *RESTART, *box.hosts("a", "b"), "--node-timeout", "1s")
    pids = box.rank_pids()
    job.popen.send_signal(signal.SIGTSTP)
    wait_until(lambda: "T (stopped)" in read_proc(pids[1], "status"), "the ranks to stop")
    box.spawn("sleep", 2).finish()
    job.popen.send_signal(signal.SIGCONT)
    finish_race(box, job, 2)
    assert ROLLED_BACK not in job.stderr


@pytest.mark.parametrize(
    "options, message",
    [
        (["--recovery", "magic"], 'must be one of none|restart|replay, and is "magic"'),
        (["--recovery", "restart", "--spare", "c"], "--spare needs --hosts"),
        (["--log-max", "1K"], "--log-max must be a size of at least"),
    ],
)
def test_bad_options_are_named(box, options, message):
    assert message in box.belay("run", *options, "true", status=2).stderr
