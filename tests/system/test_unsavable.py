"""What cannot be saved is said early, stays in view, and never passes for saved."""

import os
import pty
import re
import time

import pytest
from harness import program, wait_until

UNSAVABLE = {
    "tcp_socket": r"rank 1 \(pid \d+\) has a TCP socket open on fd \d+",
    "unread_events": r"rank 1 .* has yet to read the events of its watches on files \(inotify",
    "io_uring": r"rank 1 .* has an io_uring open on fd \d+",
    "named_pipe": r"rank 1 has the named pipe /.*/fifo to a process outside the job open",
    "device": r"rank 1 .* has the device /dev/.*ptmx open",
    "thread_timer": r"rank 1 .* has a timer on a thread's CPU clock",
    "semaphores": r"rank 1 .* uses System V semaphores",
    "static_child": r'rank 1 has a process \(\d+, "busybox"\) that is linked statically',
}
SEEN_FROM_OUTSIDE = ["tcp_socket", "io_uring", "device", "static_child"]


@pytest.mark.parametrize("scenario", UNSAVABLE)
def test_it_is_refused_by_name_and_the_job_runs_on(box, scenario):
    os.mkfifo(box.work / "fifo")
    os.chown(box.work / "fifo", box.uid, -1)
    with open(box.work / "fifo", "r+b", buffering=0):
        job = box.start(2, program("unsavable"), scenario)
        job.wait_for_output("ready")
        refusal = box.belay("checkpoint", "job", "--stop", status=1).stderr
    assert re.search(UNSAVABLE[scenario], refusal) and "The job is still running" in refusal
    assert re.search(UNSAVABLE[scenario].split(" has ")[-1], wait_until(lambda: box.jobs()[0]["obstacle"], "status"))
    wait_until(lambda: os.listdir(box.work / "ck") == ["lock"], "the generation to be removed")
    box.write("release")
    job.wait_for_output("released", 2)
    box.belay("checkpoint", "job")
    wait_until(lambda: box.jobs()[0]["obstacle"] is None, "status to clear")
    box.write("stop")
    assert refusal in job.finish().stderr


@pytest.mark.parametrize("scenario", SEEN_FROM_OUTSIDE)
@pytest.mark.sampled
def test_it_is_said_before_a_checkpoint_is_asked_for_and_stays_in_status(box, scenario):
    job, cause = box.start(2, program("unsavable"), scenario), UNSAVABLE[scenario].split(" has ")[1]
    wait_until(lambda: "every checkpoint will be refused" in job.stderr, "a warning")
    assert re.search(cause, job.stderr) and "warning: rank 1 has" in job.stderr
    wait_until(lambda: re.search(f"NOT BEING SAVED: rank 1 has {cause}", box.belay("status").stdout), "status")
    box.write("release")
    box.write("stop")
    job.finish()


@pytest.mark.parametrize("nodes", ["", "ab"])
def test_required_checkpoints_end_a_job_that_has_none(box, nodes):
    options = ["--every", "300ms", "--require-checkpoints", *(box.hosts(*nodes) if nodes else [])]
    last = box.start(2, program("unsavable"), "tcp_socket", options=options).finish(1).stderr.splitlines()[-1]
    assert "2 intervals without a checkpoint" in last and "has a TCP socket" in last


def test_required_checkpoints_leave_a_job_alone_that_has_them(box):
    """Also once it is past MPI_Finalize, where it can have no more."""
    script = f"{program('mpi_cases')} waits && sleep 0.5"
    job = box.start(2, "sh", "-c", script, options=["--every", "20ms", "--require-checkpoints"])
    wait_until(lambda: box.jobs() and (box.jobs()[0]["generation"] or 0) > 8 or job.popen.poll(), "checkpoints")
    box.write("stop")
    job.finish()
    assert "needs --every" in box.belay("run", "--require-checkpoints", "true", status=2).stderr


def test_last_and_next_checkpoint_are_shown(box):
    controller, terminal = pty.openpty()
    job = box.start(2, program("mpi_cases"), "waits", options=["--every", "1h"], stderr=terminal)
    job.wait_for_output("ready", 2)
    assert re.search(rb"the first checkpoint is due at \d\d:\d\d:\d\d", os.read(controller, 4096))
    box.belay("checkpoint", "job")
    assert re.search(rb"checkpoint 1 was saved at [\d:]{8}; the next is due at [\d:]{8}", os.read(controller, 4096))
    assert re.search(r"checkpoint 1 in .*s ago, the next is due in (59|60)m", box.belay("status").stdout)
    assert abs(box.jobs()[0]["next_checkpoint"] - time.time() - 3600) < 120
    box.write("stop")
    job.finish()
    os.close(controller)
    os.close(terminal)
