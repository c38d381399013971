"""Checkpoints and restarts of running jobs."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from harness import BELAY, program, wait_until

STATE_SCENARIOS = "private_memory shared_memory files pipes_and_event_sets signal_state threads".split()


def assert_same_as_unbroken(box, ranks, outputs):
    """Each run of mpi_churn in `outputs` took over from the last, and all agree with a run under mpirun."""
    lines = [line for output in outputs for line in output.splitlines(keepends=True) if line.endswith("\n")]
    states = (box.work / "states").read_bytes()
    (box.work / "states").unlink()
    unbroken = box.mpirun(ranks, program("mpi_churn"), lines[-1].split()[1]).finish(timeout=900).stdout
    assert set(lines) == set(unbroken.splitlines(keepends=True))
    assert states == (box.work / "states").read_bytes()


@pytest.mark.parametrize("scenario", STATE_SCENARIOS)
def test_process_state_comes_back(box, scenario):
    first = box.start(1, program("process_state"), scenario).finish()
    assert first.stdout.startswith("continued\n") and first.stdout.endswith("passed\n")
    assert box.rerun().finish().stdout == first.stdout.replace("continued", "restarted")


def test_written_files_are_cut_back_and_nothing_is_lost(box):
    box.start(1, program("process_state"), "files").finish()
    directory = box.work / "a directory"
    with open(directory / "appended", "a") as appended:
        appended.write(" and much later")
    notices = box.restart("--force").finish().stderr
    assert (directory / "appended").read_text() == (directory / "written").read_text() == "before after"
    assert [path.read_text() for path in box.work.glob("ck/displaced/appended.*")] == ["after and much later"]
    assert f"cut {directory}/appended back" in notices


def test_missing_file_is_refused_before_anything_is_touched(box):
    box.start(1, program("process_state"), "files").finish()
    (box.work / "a directory/input").unlink()
    assert re.search(r"rank 0 needs /.*/a directory/input: No such file", box.rerun().finish(125).stderr)
    assert (box.work / "a directory/appended").read_text() == "before after"


def test_checkpoints_at_random_moments_change_nothing(box, dice, full):
    count = 200 if full else 40
    job = box.start(4, program("mpi_churn"))
    box.rank_pids()
    for _ in range(count):
        time.sleep(dice.uniform(0, 0.03))
        box.belay("checkpoint", "job")
    assert box.generations() == [count - 2, count - 1, count]
    box.write("stop")
    assert_same_as_unbroken(box, 4, [job.finish().stdout])


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.sampled
def test_chain_of_ten_restarts_is_bit_identical(box, dice, ranks):
    """With two ranks on two cores, both sides copy each large message. Attach is denied in every third life."""
    job, outputs = box.start(ranks, program("mpi_churn")), []
    for life in range(10):
        job.wait_for_output("step")
        time.sleep(dice.uniform(0, 0.05))
        if life % 2:
            box.belay("checkpoint", "ck", "--stop")
            job.finish(75)
        else:
            box.belay("checkpoint", "job")
            box.kill_ranks(job)
        outputs.append(job.stdout)
        wrapper = [program("deny_attach"), "both"] if life % 3 == 1 else []
        job = box.spawn(*wrapper, BELAY, "restart", "ck")
    furthest = max(int(step) for step in re.findall(r"step (\d+) ", "".join(outputs)))
    job.wait_for_output(f"step {furthest + 1} ")
    assert box.jobs()[0]["name"] == "job" and box.jobs()[0]["restarts"] == 10
    box.write("stop")
    assert_same_as_unbroken(box, ranks, [*outputs, job.finish().stdout])


@pytest.mark.parametrize(
    "ranks, name, scenario",
    [
        (2, "api_memory", "churn"),
        (3, "api_memory", "churn"),
        (2, "api_memory", "churn_after_many_regions"),
        (3, "mpi_cases", "threads"),
        (3, "mpi_cases", "forks_and_runs_commands"),
    ],
)
@pytest.mark.sampled
def test_programs_that_check_themselves_survive_restarts(box, dice, full, ranks, name, scenario):
    job = box.start(ranks, program(name), scenario)
    for life in range(40 if full else 6):
        job.wait_for_output("stepped")
        box.belay("checkpoint", "job")
        time.sleep(dice.uniform(0, 0.02))
        box.belay("checkpoint", "job", "--stop")
        job.finish(75)
        job = box.spawn(*([program("deny_attach"), "both"] if life % 3 == 1 else []), BELAY, "restart", "ck")
    box.write("stop")
    assert job.finish().stdout.count("passed") == ranks


def test_ranks_asleep_in_a_receive_are_saved_and_woken(box):
    job = box.start(3, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 3)
    box.belay("checkpoint", "job", "--stop")
    restarted = box.restart()
    box.rank_pids()
    box.belay("checkpoint", "job")
    box.write("stop")
    assert restarted.finish().stdout == "passed\n" * 3


def test_restart_needs_neither_the_program_nor_the_same_directory_name(box):
    shutil.copy(program("mpi_cases"), box.work / "copy")
    job = box.start(3, "./copy", "waits")
    job.wait_for_output("ready", 3)
    box.belay("checkpoint", "job", "--stop")
    (box.work / "copy").unlink()
    (box.work / "ck").rename(box.work / "moved")
    box.write("stop")
    assert box.belay("restart", box.work / "moved", cwd="/").stdout == "passed\n" * 3


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_unread_stdin_survives_a_restart(box, source):
    with box.write("input", "one\ntwo\nthree\n").open() as file:
        job = box.start(2, program("mpi_cases"), "echoes_stdin", stdin=file if source == "file" else subprocess.PIPE)
    if source == "pipe":
        job.popen.stdin.write(b"one\ntwo\nthree\n")
        job.popen.stdin.close()
    job.wait_for_output("one\n")
    box.belay("checkpoint", "job", "--stop")
    box.write("stop")
    assert box.restart().finish().stdout.replace("passed\n", "") == "two\nthree\n"


def test_checkpoint_waits_out_start_up(box):
    job = box.start(2, "sh", "-c", f"while ! test -e go; do sleep 0.01; done; exec {program('mpi_cases')} waits")
    box.rank_pids()
    checkpoint = box.spawn(BELAY, "checkpoint", "job", "--stop")
    wait_until(lambda: box.jobs()[0]["checkpoint_phase"] == "waiting", "the checkpoint to wait")
    box.write("go")
    checkpoint.finish()
    job.finish(75)
    box.write("stop")
    assert box.restart().finish().stdout.count("passed") == 2


def test_checkpoint_is_refused_during_shutdown(box):
    job = box.start(3, program("mpi_cases"), "finalizes_early")
    wait_until(lambda: any(j["ranks"][1]["state"] == "finishing" for j in box.jobs()), "rank 1 to finalize")
    assert re.search(r"rank 1 \(pid \d+\) is in MPI_Finalize", box.belay("checkpoint", "job", status=1).stderr)
    box.write("stop")
    job.finish()


def test_rank_that_does_not_stop_misses_the_deadline_and_the_job_runs_on(box):
    job = box.start(3, program("mpi_churn"))
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    frozen = box.rank_pids()[2]
    os.kill(frozen, signal.SIGSTOP)
    refusal = box.belay("checkpoint", "job", status=1).stderr
    assert f"rank 2 (pid {frozen}) did not stop within 15 s" in refusal and "checkpoint 1 is intact" in refusal
    os.kill(frozen, signal.SIGCONT)
    assert box.spawn_belay("checkpoint", "job").finish(None).status == 0, job.stderr
    box.write("stop")
    assert_same_as_unbroken(box, 3, [job.finish().stdout])


def test_sleeps_go_on_when_a_checkpoint_comes_just_after_a_suspension(box):
    job = box.start(1, program("process_sleepers"))
    job.wait_for_output("ready")
    rank = box.rank_pids()[0]
    for _ in range(8):
        checkpoint = box.spawn_belay("checkpoint", "job")
        while checkpoint.popen.poll() is None:
            for number in (signal.SIGSTOP, signal.SIGCONT):
                os.kill(rank, number)
                time.sleep(0.0002)
        checkpoint.finish()
    box.write("stop")
    assert job.finish().stdout == "ready\npassed\n"


@pytest.mark.parametrize("call", ["sigsuspend", "ppoll", "pselect", "epoll_pwait", "pause"])
def test_wait_that_a_signal_has_just_ended_is_not_begun_again(box, call):
    job = box.start(1, program("process_woken"), call)
    job.wait_for_output("ready")
    box.belay("checkpoint", "job")
    box.write("stop")
    assert job.finish().stdout == "ready\npassed\n"
    assert box.rerun().finish().stdout == "passed\n"


def test_failed_write_leaves_the_job_running(box):
    job = box.start(2, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 2)
    box.spawn("prlimit", "--pid", box.pid_of("belay-ckptd"), f"--fsize={4 << 20}:").finish()
    assert re.search(r"cannot write /.*pack: File too large", box.belay("checkpoint", "job", "--stop", status=1).stderr)
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2
    assert sorted(os.listdir(box.work / "ck")) == ["finished", "lock"]


def test_requests_made_together_are_all_answered(box):
    job = box.start(2, program("mpi_churn"))
    job.wait_for_output("step")
    for request in [box.spawn(BELAY, "checkpoint", "job") for _ in range(8)]:
        assert "committed" in request.finish().stdout
    box.belay("verify", "ck")
    box.write("stop")
    job.finish()


def test_every_takes_checkpoints_and_keep_prunes_them(box):
    job = box.start(2, program("mpi_churn"), options=["--every", "50 MS", "--keep", 2])
    wait_until(lambda: any((j["generation"] or 0) >= 4 for j in box.jobs()), "four checkpoints")
    box.write("stop")
    job.finish()
    older, newer = box.generations()
    assert newer == older + 1 >= 4

    # Both settings outlast a restart, unless it is given others.
    (box.work / "stop").unlink()
    job = box.rerun("--generation", older)
    wait_until(lambda: any(j["generation"] >= newer + 3 for j in box.jobs()), "three more checkpoints")
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    kept = box.generations()
    assert len(kept) == 2
    job = box.restart("--every", "never", "--keep", 3)
    job.wait_for_output("step", 100)
    box.belay("checkpoint", "job", "--stop")
    assert box.generations() == [*kept, kept[1] + 1]
