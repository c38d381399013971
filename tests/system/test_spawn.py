"""Dynamic processes: spawning, ports, and saving a job that has used them."""

import json
import os
import signal
import time
from contextlib import suppress

import pytest
from harness import SOURCE, program, read_proc, wait_until
from mpis import ALL, built_for
from recovering import ROLLED_BACK, wait_for_notice
from trees import kill_everything


def finish_team(box, job, ranks):
    """It goes far enough for the parents and the workers to spawn again."""
    job.wait_for_output("step", job.stdout.count("step") + 50)
    box.write("stop")
    assert job.finish().stdout.count("passed") == ranks
    last = max(int(line.split()[1]) for line in job.stdout.splitlines() if line.startswith("step"))
    assert (box.work / "diary").read_text().split() == [str(step) for step in range(1, last + 1)]


def playing(box, part, name="mpi_spawn"):
    return [pid for pid in box.pids_of(name) if read_proc(pid, "cmdline").endswith(f"\0{part}\0")]


@pytest.mark.parametrize("mpi", ALL)
@pytest.mark.sampled
def test_job_that_spawns_is_saved_moved_and_restarted_whole(box, dice, full, mpi):
    job = box.start(2, built_for(mpi, "mpi_spawn"), "team", options=box.hosts("a", "b"))
    for _ in range(30 if full else 2):
        for _ in range(2):
            job.wait_for_more("step")
            time.sleep(dice.uniform(0, 0.3))
            box.belay("checkpoint", "job", env=box.on_node("a"))
        job.wait_for_more("step")
        kill_everything(box)
        job.finish(None)
        job = box.restart(*box.hosts(*dice.choice(["a", "ab", "ba"])))
    finish_team(box, job, 2)


@pytest.mark.parametrize("recovery, victim", [("restart", "worker"), ("restart", "belay-spawn"), ("replay", "rank")])
def test_death_rolls_a_job_that_spawns_back(box, recovery, victim):
    job = box.start(2, program("mpi_spawn"), "team", options=["--recovery", recovery])
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    job.wait_for_more("step")
    worker = playing(box, "worker")[0]
    parent = int(read_proc(worker, "stat").split()[3])
    os.kill({"worker": worker, "belay-spawn": parent, "rank": box.rank_pids()[0]}[victim], signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    assert victim == "rank" or "a spawned process" in job.stderr
    finish_team(box, job, 2)


def test_job_that_spawns_outlives_its_daemons(box, dice):
    job = box.start(2, program("mpi_spawn"), "team", options=box.hosts("a", "b"))
    for node in "abab":
        job.wait_for_output("step", job.stdout.count("step") + dice.randint(3, 20))
        os.kill(box.pid_on(node, "belayd"), signal.SIGKILL)
    job.wait_for_output("step", job.stdout.count("step") + 3)

    def is_saved():
        request = box.belay("checkpoint", "ck", "--stop", status=None)
        print(request.stderr, end="")
        assert request.status == 0 or job.popen.poll() is None, job.stderr
        return request.status == 0

    wait_until(is_saved, "a checkpoint")
    job.finish(75)
    finish_team(box, box.restart(), 2)


@pytest.mark.parametrize("mpi", ALL)
def test_several_programs_get_their_numbers_directories_and_the_nodes_cpus(box, mpi):
    lines = sorted(box.start(1, built_for(mpi, "mpi_spawn"), "several").finish().stdout.splitlines())
    rest = f"on {len(os.sched_getaffinity(0))} CPUs, MPI_COMM_PARENT"
    places = ["0 of 3: program 0 in work", "1 of 3: program 1 in usr", "2 of 3: program 1 in usr"]
    assert lines == [*(f"{place} {rest}" for place in places), "passed"]


@pytest.mark.parametrize("scenario, ranks, readies", [("ports", 3, 3), ("finalizing", 1, 2)])
@pytest.mark.parametrize("mpi", ALL)
def test_it_is_saved_while_it_waits(box, mpi, scenario, ranks, readies):
    job = box.start(ranks, built_for(mpi, "mpi_spawn"), scenario)
    job.wait_for_output("ready", readies)
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    box.write("stop")
    assert box.restart().finish().stdout == "passed\n" * ranks


@pytest.mark.parametrize("way", ["IN_EXIT", "WITHOUT_EXIT"])
def test_spawned_process_may_end_before_its_image_is_stored(box, way):
    job = box.start(1, program("mpi_spawn"), "left_behind", env={way: "1", "BELAY_WRITE_TRACKING": "off"})
    job.wait_for_output("ready")
    checkpoint = box.spawn_belay("checkpoint", "job")
    (snapshot,) = wait_until(lambda: playing(box, "leaver", "belay-snapshot"), "its snapshot")
    os.kill(snapshot, signal.SIGSTOP)
    box.write("leave")
    wait_until(lambda: not playing(box, "leaver"), "it to end")
    with suppress(ProcessLookupError):
        os.kill(snapshot, signal.SIGCONT)
    checkpoint.finish()
    box.kill_ranks(job)
    box.write("stop")
    assert box.restart().finish().stdout == "passed\n"


def test_job_lasts_until_its_spawned_processes_have_ended(box):
    job = box.start(1, program("mpi_spawn"), "leaves_first")
    job.wait_for_output("passed")
    wait_until(lambda: len(box.pids_of("mpi_spawn")) == 1, "the rank to end")
    box.write("stop")
    assert job.finish().stdout == "passed\nstraggled\n"


@pytest.mark.parametrize("way, status", [("ABORTS", 7), ("EXITS", 9), ("LEAVES", 1)])
def test_spawned_process_that_fails_ends_the_job(box, way, status):
    job = box.start(1, program("mpi_spawn"), "failing", env={way: "1"}).finish(status)
    assert "spawned process 0 of 1" in job.stderr.splitlines()[-1]


@pytest.mark.parametrize("mpi", ALL)
def test_what_cannot_work_returns_an_error_at_once(box, mpi):
    job = box.start(2, built_for(mpi, "mpi_spawn"), "refusals").finish()
    for cause in ("there is no program absent to run", "a job can spawn 1024 processes", "Belay has no name service"):
        assert cause in job.stderr


def test_mpi4pys_futures_go_on_after_a_restart(box):
    box.write("futures.py", (SOURCE / "tests/system/real/futures.py").read_text())
    job = box.start(1, "/usr/bin/python3", "futures.py")
    job.wait_for_output("step", 2)
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    job = box.restart()
    job.wait_for_output("step", 2)
    box.write("stop")
    assert job.finish().stdout.endswith("passed\n")


def test_spawned_processes_are_traced(box):
    box.start(1, program("mpi_spawn"), "several", options=["--trace=trace.json"]).finish()
    events = json.loads((box.work / "trace.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events if event["ph"] != "M"} == {1, 2, 3, 4}
