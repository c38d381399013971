"""--recovery replay: a rank that dies comes back alone, or Belay says why not and rolls the job back."""

import os
import re
import signal
import struct
import subprocess
import time

import pytest
from harness import program, read_proc, wait_until
from recovering import (
    CAUGHT_UP,
    ROLLED_BACK,
    assert_each_line_came_once,
    finish_race,
    kill_and_see_replayed,
    start_race,
    wait_for_new_steps,
    wait_for_notice,
)

REPLAY = ("--recovery", "replay")


def test_race_survives_random_kills_over_two_nodes(box, dice, full):
    job = start_race(box, 4, *REPLAY, "--every", "300ms", *box.hosts("a", "b"))
    for kills in range(1000 if full else 30):
        time.sleep(dice.uniform(0, 0.2))
        if kills % 10 == 5:  # the kills may cut every other one short
            wait_until(lambda: box.belay("checkpoint", "job", status=None).status == 0, "a checkpoint")
        before, victim = box.rank_pids(), dice.randrange(4)
        kill_and_see_replayed(job, before[victim])
        assert [rank for rank, pid in enumerate(box.rank_pids()) if pid != before[rank]] == [victim]
    assert_each_line_came_once(job, 4, finish_race(box, job, 4))
    assert ROLLED_BACK not in job.stderr and "replaying it from checkpoint" in job.stderr


@pytest.mark.parametrize("ranks, nodes", [(1, ""), (3, ""), (2, "ab")])
def test_rank_starts_again_where_there_is_no_checkpoint(box, ranks, nodes):
    job = start_race(box, ranks, *REPLAY, *(box.hosts(*nodes) if nodes else []), habit="rest")
    for victim in (ranks - 1, 0, 0):
        kill_and_see_replayed(job, box.rank_pids()[victim])
        wait_for_new_steps(job)
    assert_each_line_came_once(job, ranks, finish_race(box, job, ranks))
    assert job.stderr.count("replaying it from the beginning") == 3


def test_rank_that_prints_other_timings_is_replayed(box):
    job = start_race(box, 2, *REPLAY, habit="timings")
    kill_and_see_replayed(job, box.rank_pids()[1])
    finish_race(box, job, 2)


def test_restarted_job_keeps_its_recovery(box):
    first = start_race(box, 3, *REPLAY)
    box.belay("checkpoint", "job", "--stop")
    first.finish(75)
    job = box.restart()
    job.wait_for_output("step")
    kill_and_see_replayed(job, box.rank_pids()[1])
    finish_race(box, job, 3)


def test_job_can_take_up_and_give_up_logging_at_a_restart(box):
    job = start_race(box, 2)
    for recovery in ("replay", "none", "replay"):
        box.belay("checkpoint", "job", "--stop")
        job.finish(75)
        job = box.restart("--recovery", recovery)
        job.wait_for_output("step")
    kill_and_see_replayed(job, box.rank_pids()[0])
    finish_race(box, job, 2)


def test_successor_that_dies_is_replaced_in_turn(box):
    job = start_race(box, 2, *REPLAY, habit="rest")
    job.wait_for_output("step 400\n")
    first = box.rank_pids()[1]
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: box.rank_pids()[1] not in (first, 0, None), "a successor")
    kill_and_see_replayed(job, box.rank_pids()[1])
    assert_each_line_came_once(job, 2, finish_race(box, job, 2))


def test_peers_serve_a_replay_after_their_daemon_was_replaced(box):
    job = start_race(box, 2, *REPLAY, *box.hosts("a", "b"), habit="rest")
    os.kill(box.pid_on("b", "belayd"), signal.SIGKILL)
    wait_for_new_steps(job)
    kill_and_see_replayed(job, box.rank_pids()[1])
    assert_each_line_came_once(job, 2, finish_race(box, job, 2))


def thermo(output):
    return re.findall(r"^ +\d+ +[-\d.e ]+$", output, re.MULTILINE)


@pytest.mark.slow
def test_lammps_gives_its_unbroken_output_after_a_rank_is_killed(box):
    script = open("/usr/share/lammps/examples/melt/in.melt").read()
    box.write("in.melt", re.sub(r"run\s+250", "thermo_modify flush yes\nrun 2500", script))
    unbroken = thermo(box.belay("run", "-n", 4, "lmp", "-in", "in.melt").stdout)
    job = box.start(4, "lmp", "-in", "in.melt", options=REPLAY)
    wait_until(lambda: len(thermo(job.stdout)) > 4, "some steps")
    box.belay("checkpoint", "job")
    for victim in (2, 0):
        seen = len(thermo(job.stdout))
        wait_until(lambda: len(thermo(job.stdout)) > seen + 2, "more steps")
        kill_and_see_replayed(job, box.rank_pids()[victim])
    assert len(unbroken) == 51 and thermo(job.finish().stdout) == unbroken
    assert thermo((box.work / "log.lammps").read_text()) == unbroken and ROLLED_BACK not in job.stderr


@pytest.mark.parametrize(
    "habit, cause",
    [
        ("clock", "it went another way than before, as a program does that acts on the clock"),
        ("other_output", "it has printed something else than the first time"),
        ("one_sided", "it uses one-sided access"),
        ("threads", "it calls MPI from several threads"),
        ("common_file", r"it would append to /\S*/diary again, which other ranks use"),
    ],
)
def test_what_cannot_be_replayed_is_named_and_rolled_back(box, habit, cause):
    job = start_race(box, 3, *REPLAY, habit=habit)
    box.belay("checkpoint", "job")
    wait_for_new_steps(job)
    os.kill(box.rank_pids()[1], signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    last = finish_race(box, job, 3)
    assert re.search(rf"rank 1 (.* killed by signal 9 .* )?cannot be replayed: {cause}.*; {ROLLED_BACK}", job.stderr)
    if habit == "common_file":
        lines = sorted((box.work / "diary").read_text().splitlines())
        assert lines == sorted(f"{rank} {step}" for rank in range(3) for step in range(1, last + 1))


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_failures_that_overlap_roll_the_job_back(box, nodes):
    job = start_race(box, 2, *REPLAY, *box.hosts(*nodes))
    box.belay("checkpoint", "job")
    pids = box.rank_pids()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    wait_for_notice(job, ROLLED_BACK)
    finish_race(box, job, 2)
    assert re.search(r"cannot be replayed: rank \d has died too", job.stderr)


def test_rank_that_crashes_at_the_same_point_is_given_up_on(box):
    job = box.start(2, program("mpi_race"), "crash", options=REPLAY).finish(128 + signal.SIGSEGV)
    assert "(Segmentation fault) at the same point 3 times, and is given up on" in job.stderr
    assert ROLLED_BACK not in job.stderr and job.stdout.count("rank 1 step 40") == 1


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_own_file_is_cut_back_and_a_shared_one_is_not(box, has_checkpoint):
    for habit in ("own_file", "parts"):
        job = start_race(box, 2, *REPLAY, "--dir", f"{habit}.ck", habit=habit)
        if has_checkpoint:
            box.belay("checkpoint", "job")
        wait_for_new_steps(job)
        kill_and_see_replayed(job, box.rank_pids()[1])
        last = finish_race(box, job, 2)
        (box.work / "stop").unlink()
        if habit == "own_file":
            assert (box.work / "diary.1").read_text() == "".join(f"1 {step}\n" for step in range(1, last + 1))
        else:
            assert (box.work / "parts").read_bytes() == b"".join(struct.pack("2q", n, n) for n in range(1, last + 1))
            assert "files:" not in job.stderr


def test_successors_have_the_vdso_where_their_predecessor_did(box):
    def vdso():
        return re.search(r"(\w+)-.*\[vdso\]", read_proc(box.rank_pids()[1], "maps"))[1]

    job = start_race(box, 2, *REPLAY)
    box.belay("checkpoint", "job")
    before = vdso()
    for _ in range(2):
        wait_for_new_steps(job)
        kill_and_see_replayed(job, box.rank_pids()[1])
        assert vdso() == before
    finish_race(box, job, 2)


@pytest.mark.parametrize("recovery", ["replay", "restart"])
@pytest.mark.parametrize("source", ["pipe", "file"])
def test_stdin_is_read_again(box, recovery, source):
    numbers = box.write("numbers", "".join(f"{n:40}\n" for n in range(1, 1000000)))
    feeder = box.spawn("cat", numbers, stdout=subprocess.PIPE).popen
    with open(numbers) as file, feeder.stdout as pipe:
        job = start_race(box, 2, "--recovery", recovery, habit="stdin", stdin=pipe if source == "pipe" else file)
    for count in (1, 2, 3):
        os.kill(box.rank_pids()[0], signal.SIGKILL)
        wait_for_notice(job, CAUGHT_UP if recovery == "replay" else ROLLED_BACK, count)
        wait_for_new_steps(job)
        box.belay("checkpoint", "job")
        wait_for_new_steps(job)
    finish_race(box, job, 2)
    feeder.wait()


def test_logs_that_fill_up_start_a_checkpoint_and_are_trimmed(box):
    job = start_race(box, 2, *REPLAY, "--log-max", "64M", habit="rest")
    wait_until(lambda: (box.work / "ck").exists() and len(box.generations()) >= 3, "checkpoints that nobody asked for")
    kept = re.findall(r"logs: (\d+) bytes sent", box.belay("dump", "job").stdout)
    assert len(kept) == 2 and all(int(size) < 64 << 20 for size in kept)
    finish_race(box, job, 2)


def test_checkpoint_waits_for_a_replay(box):
    job = start_race(box, 2, *REPLAY, habit="rest")
    job.wait_for_output("step 400\n")
    os.kill(box.rank_pids()[1], signal.SIGKILL)
    wait_for_notice(job, "replaying it")
    box.belay("checkpoint", "job")
    kill_and_see_replayed(job, box.rank_pids()[0])
    assert_each_line_came_once(job, 2, finish_race(box, job, 2))
