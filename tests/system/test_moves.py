"""`belay migrate` and `belay drain --move`: a node's ranks go to another while the job runs."""

import os
import re
import signal
import subprocess
import time

import pytest
from harness import program, read_proc, wait_until
from recovering import (
    ROLLED_BACK,
    assert_each_line_came_once,
    finish_race,
    kill_and_see_replayed,
    start_race,
    wait_for_new_steps,
    wait_for_notice,
)
from test_rollback import kill_node, processes_on, signal_all
from test_tracking import CHECKED, needs_tracking

RUNS_ON = "It runs on where it was"


def migrate(box, source, target=None, **more):
    return box.belay("migrate", "job", "--from", source, *(["--to", target] if target else []), **more)


def places(box):
    return [(rank["node"], rank["pid"]) for rank in box.jobs()[0]["ranks"]]


def await_empty(box, node):
    wait_until(lambda: not processes_on(box, node), f"node {node} to be empty")


def test_ranks_move_and_the_others_keep_their_processes(box):
    job = start_race(box, 6, *box.hosts("a", "b", "c"), habit="own_file")
    for source, target in ("bd", "ab", "ca", "dc"):
        before = places(box)
        assert f"has moved 2 ranks from {source} to {target}" in migrate(box, source, target).stdout
        for old, new in zip(before, places(box)):
            assert new[0] == target and new[1] != old[1] if old[0] == source else new == old
        await_empty(box, source)
        wait_for_new_steps(job)
    last = finish_race(box, job, 6)
    assert_each_line_came_once(job, 6, last)
    for rank in range(6):
        assert (box.work / f"diary.{rank}").read_text() == "".join(f"{rank} {step}\n" for step in range(1, last + 1))


@needs_tracking
@pytest.mark.parametrize("nodes, settings, busy", [("a", CHECKED, 0), ("ab", CHECKED, 24), ("ab", {}, 0)])
def test_no_writer_is_missed(box, dice, full, nodes, settings, busy):
    job = box.start(2, program("page_writers"), dice.randrange(1 << 30), busy, options=box.hosts(*nodes), env=settings)
    for source, target in ("ac", "ca") * (40 if full else 3):
        job.wait_for_output("step", job.stdout.count("step") + dice.randint(1, 4))
        if dice.random() < 0.5:
            box.belay("checkpoint", "job")
        assert ": 0 B were sent while it ran" not in migrate(box, source, target).stdout
    job.wait_for_more("step")
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2
