"""Jobs that outlive their terminal, and their supervisor."""

import os
import pty
import re
import signal
import subprocess

import pytest
from harness import program, read_proc, wait_until
from test_checkpoint import assert_same_as_unbroken

RECOVERING = ["--detach", "--recovery", "restart", "--node-timeout", "2s"]


def supervisor(box):
    return int((box.work / "ck/lock").read_text().split()[3])


def test_output_and_status_are_kept_after_the_terminal_has_gone(box):
    controller, terminal = pty.openpty()
    script = "echo one; echo oops >&2; cat; until [ -e go ]; do sleep 0.05; done; echo two; exit 7"
    box.start(1, "sh", "-c", script, options=["--detach"], stdin=terminal, stdout=terminal, stderr=terminal).finish()
    os.close(terminal)
    assert b"runs detached" in os.read(controller, 4096)
    os.close(controller)
    interrupted = box.spawn_belay("attach", "job")
    interrupted.wait_for_output("one")
    interrupted.popen.terminate()
    whole, waiter = box.spawn_belay("attach", "ck"), box.spawn_belay("wait", "job")
    whole.wait_for_output("one")
    box.write("go")
    assert whole.finish(7).stdout == "one\ntwo\n" and whole.stderr.startswith("oops\n")
    assert waiter.finish(7).stdout == ""
    assert box.belay("attach", "job", "--new", status=7).stdout == ""


def test_pipe_is_read_and_the_commands_own_is_let_go(box):
    script = "cat; until [ -e go ]; do sleep 0.05; done"
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    front = box.start(1, "sh", "-c", script, options=["--detach", *box.hosts("a")], **streams)
    assert b"runs detached" in front.popen.communicate(b"input\n", timeout=100)[0]
    box.write("go")
    assert box.belay("attach", "ck").stdout == "input\n"


def test_failure_to_start_is_the_commands_own(box):
    job = box.start(1, "true", options=["--detach", "--hosts", "a", "--launcher", "false"]).finish(125)
    assert "node a could not be started" in job.stderr
    assert "--detach" in box.belay("wait", "elsewhere", status=125).stderr


def test_stop_restart_and_cancel(box):
    box.start(2, program("mpi_churn"), options=["--detach"]).finish()
    attached = box.spawn_belay("attach", "job")
    attached.wait_for_output("step", 4)
    assert "is using" in box.start(1, "true", options=["--detach"]).finish(125).stderr
    box.belay("checkpoint", "job", "--stop")
    before = attached.finish(75).stdout
    box.restart("--detach").finish()
    attached = box.spawn_belay("attach", "job")
    attached.wait_for_output("step", before.count("step") + 4)
    box.belay("cancel", "job")
    assert attached.finish(128 + signal.SIGINT).stdout.startswith(before)


def test_wait_ends_when_a_supervisor_without_heirs_dies(box):
    box.start(1, "sleep", 1000, options=["--detach"]).finish()
    os.kill(supervisor(box), signal.SIGKILL)
    assert "supervisor has died" in box.belay("wait", "ck", status=125).stderr


def test_heir_takes_over_from_a_killed_supervisor_and_then_from_a_stopped_one(box):
    box.start(3, program("mpi_churn"), options=[*RECOVERING, *box.hosts(*"abc")]).finish()
    attached = box.spawn_belay("attach", "ck")
    for turn, number in enumerate([signal.SIGKILL, signal.SIGSTOP], 1):
        attached.wait_for_output("step", attached.stdout.count("step") + 6)
        if turn == 2:
            box.belay("checkpoint", "ck")
        old = [supervisor(box), *box.pids_of("mpi_churn")]
        os.kill(old[0], number)
        wait_until(lambda: attached.stderr.count("takes over") == turn, "an heir")
        assert all(re.search(r"^$|State:\s+Z", read_proc(pid, "status")) for pid in old)
    assert re.search(r"back to the beginning \(1 .*back to checkpoint 1 \(2 ", attached.stderr, re.DOTALL)
    attached.wait_for_output("step", attached.stdout.count("step") + 6)
    box.write("stop")
    assert_same_as_unbroken(box, 3, [attached.finish().stdout])


@pytest.mark.parametrize("limit, status, text", [(0, 1, "allows no more"), (5, 130, "cancelled")])
@pytest.mark.sampled
def test_heir_keeps_to_the_users_word(box, limit, status, text):
    box.start(1, "sleep", 1000, options=[*RECOVERING, "--max-restarts", limit, *box.hosts("a")]).finish()
    os.kill(supervisor(box), signal.SIGKILL)
    if limit:
        box.belay("cancel", "ck")
    assert text in box.belay("attach", "ck", status=status).stderr


def test_job_that_reads_stdin_says_that_it_has_no_heir(box):
    with open(box.write("input", "text")) as stdin:
        job = box.start(1, "cat", options=[*RECOVERING, *box.hosts("a")], stdin=stdin).finish()
    assert "no other host can take the job over" in job.stderr
    assert box.belay("attach", "ck").stdout == "text"
