"""Checkpoints that read only what has been written, and the interval that follows from their cost."""

import json
import math
import os
import platform
import re
import signal
import time

import pytest
from harness import program, read_proc, wait_until

CHECKED = {"BELAY_WRITE_TRACKING": "check"}
needs_tracking = pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 7), reason="write tracking needs Linux 6.7"
)


def bytes_read_by(pid):
    """It counts files and pipes, and so the heap and the snapshots."""
    return int(re.search(r"rchar: (\d+)", read_proc(pid, "io"))[1])


def is_tracked(pid):
    return " uw" in read_proc(pid, "smaps")


def shake(box, dice, job, rounds):
    for _ in range(rounds):
        job.wait_for_output("step", job.stdout.count("step") + dice.randint(1, 4))
        box.belay("checkpoint", "job")


@needs_tracking
@pytest.mark.parametrize(
    "nodes, settings, busy",
    [("", {}, 0), ("", {}, 24), ("ab", {}, 0), ("ab", {"BELAY_LANES": "0"}, 24)],
)
def test_no_writer_is_missed(box, dice, full, nodes, settings, busy):
    hosts = [*(box.hosts(*nodes) if nodes else []), "--buffer", "8M"]
    job = box.start(2, program("page_writers"), dice.randrange(1 << 30), busy, options=hosts, env=CHECKED | settings)
    for _ in range(2):
        shake(box, dice, job, 400 if full else 20)
        assert all(map(is_tracked, box.rank_pids()))
        box.kill_ranks(job)
        job = box.restart(*hosts, env=CHECKED | settings)
    job.wait_for_output("step", 3)
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2


def test_without_tracking_the_snapshot_saves_everything(box, dice):
    job = box.start(2, program("page_writers"), 1, env={"BELAY_WRITE_TRACKING": "Off"})
    shake(box, dice, job, 3)
    assert not any(map(is_tracked, box.rank_pids()))
    box.kill_ranks(job)
    box.write("stop")
    assert box.restart().finish().stdout.count("passed") == 2
    refused = box.belay("run", "true", env={"BELAY_WRITE_TRACKING": "maybe"}, status=None)
    assert refused.status != 0 and "it must be on, off or check" in refused.stderr


def start_memory(box, mib, *options, **more):
    job = box.start(2, program("../lib/belay/belay-bench-mpi"), "memory", mib, options=options, **more)
    ask(box, job, "report")
    return job


def ask(box, job, cue):
    before = job.stdout.count("answer")
    box.write(cue)
    job.wait_for_output("answer", before + 1)


@needs_tracking
def test_unchanged_memory_is_not_read_again(box):
    job = start_memory(box, 200, "--heap-min", "64M")
    ckptd = box.pid_of("belay-ckptd")
    box.belay("checkpoint", "job")
    whole = bytes_read_by(ckptd)
    ask(box, job, "change")
    box.belay("checkpoint", "job")
    assert whole > 400 << 20 and 4 << 20 < bytes_read_by(ckptd) - whole < whole / 10
    ask(box, job, "end")
    job.finish()


@needs_tracking
def test_job_that_rewrites_everything_takes_no_more_than_its_buffer(box):
    job = start_memory(box, 200, "--buffer", "16M")
    ask(box, job, "churn")
    request, largest = box.spawn_belay("checkpoint", "job"), 0
    while request.popen.poll() is None:
        for pid in box.pids_of("belay-snapshot"):
            largest = max([largest, *map(int, re.findall(r"RssAnon:\s+(\d+)", read_proc(pid, "status")))])
    request.finish()
    peak = int(re.search(r"VmHWM:\s+(\d+)", read_proc(box.pid_of("belay-ckptd"), "status"))[1])
    assert largest < 32 << 10 and peak < 64 << 10  # KiB
    ask(box, job, "end")
    job.finish()


def newest_manifest(box):
    return json.loads(max(box.work.glob("ck/gen-*/manifest.json")).read_text())


def test_auto_follows_daly_and_says_so_and_a_restart_keeps_it(box):
    job = box.start(2, program("mpi_windows"), options=["--every", "AUTO", "--mtbf", "1h"])
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    wait_until(lambda: "--every auto" in job.stderr, "its choice")
    cost = int(re.search(r"a checkpoint costs (\d+) ms, and failures come every .*, as given", job.stderr)[1]) / 1000
    due = json.loads(box.belay("status", "job", "--json").stdout)["jobs"][0]["next_checkpoint"]
    assert abs(due - time.time() - (math.sqrt(2 * cost * 3600) - cost / 3)) < 4
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    box.write("stop")
    assert "--every auto chooses" in box.restart().finish().stderr
    assert "--mtbf needs --every auto" in box.belay("run", "--mtbf", "1h", "true", status=None).stderr


def test_auto_counts_failures_and_not_stops(box):
    job = box.start(2, program("mpi_windows"), options=["--every", "auto", "--recovery", "restart"])
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    wait_until(lambda: "as assumed" in job.stderr, "its choice")
    os.kill(box.rank_pids()[0], signal.SIGKILL)
    wait_until(lambda: "rolling" in job.stderr, "the rollback")
    wait_until(lambda: box.belay("checkpoint", "ck", "--stop", status=None).status == 0, "a checkpoint")
    job.finish(75)
    assert newest_manifest(box)["interval"]["failures"] == 1
    job = box.restart("--recovery", "none")
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    box.kill_ranks(job)
    assert re.search("failures come every 12h.*, after 1 so far", job.stderr)
    box.write("stop")
    assert re.search("failures come every 8h.*, after 2 so far", box.restart().finish().stderr)
