"""At a restart, only the first host reads every undo log. The others' open files are judged all the same."""

import collections
import contextlib
import ctypes
import os
import re
import struct

import pytest
from trees import (
    CHANGES,
    PUPPET,
    TREE,
    change_and_kill,
    gate,
    hosts_apart,
    let_on,
    restart_and_hold,
    run_to_end,
    snapshot,
)

IN_CLOSE_NOWRITE, IN_OPEN = 0x10, 0x20
EVENT = struct.Struct("iIII")


@contextlib.contextmanager
def counting_opens(*directories):
    """By name. Closes are heard too, since inotify merges an event with a like one just before it."""
    libc, opens = ctypes.CDLL(None), collections.Counter()
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as stream:
        for directory in directories:
            assert libc.inotify_add_watch(stream.fileno(), bytes(directory), IN_OPEN | IN_CLOSE_NOWRITE) > 0
        yield opens
        while events := stream.read(1 << 20):
            while events:
                _, mask, _, length = EVENT.unpack_from(events)
                name, events = events[EVENT.size:][:length], events[EVENT.size + length:]
                opens[name.rstrip(b"\0").decode()] += bool(mask & IN_OPEN)


def test_no_log_or_directory_is_read_more_often_for_more_hosts(box):
    names = "abcdefgh"
    hosts, ranks = hosts_apart(box, names), range(len(names))
    before = [f"{rank}:open a log-{rank}" for rank in ranks]
    after = ["put later", *(f"{rank}:sh mkdir -p new; echo 1 >new/{rank}" for rank in ranks)]
    then = change_and_kill(box, before, after, ranks=len(names), options=hosts)
    logs = [log.name for log in box.work.glob("ck/undo/*.log")]
    with counting_opens(box.work / "ck/undo", box.work) as opens:
        job = restart_and_hold(box, *hosts, ranks=len(names))
    assert snapshot(box.work) == then
    # The first host and its own each plan twice, and open it twice for that.
    assert len(logs) == len(names) and all(1 <= opens[log] <= 8 for log in logs), opens
    assert 1 <= opens["new"] < len(names), opens
    run_to_end(box, job)


@pytest.mark.parametrize("kind", ["rotate", *(kind for kind in CHANGES if kind != "rotate")])
@pytest.mark.sampled
def test_change_by_one_host_to_files_that_another_has_open_is_undone(box, kind):
    hosts = hosts_apart(box, "abc")
    before = [f"0:{TREE}", "meet", *(f"2:open r {name}" for name in ("a", "b", "c", "big", "d/f", "d/e/g"))]
    then = change_and_kill(box, before, [f"1:{verb}" for verb in CHANGES[kind]], ranks=3, options=hosts)
    job = restart_and_hold(box, *hosts, ranks=3)
    assert snapshot(box.work) == then
    run_to_end(box, job)


@pytest.mark.parametrize(
    "meddling, complaint",
    [
        ("echo other >input", "someone else has changed {}/input, which rank [12] on node [bc] has open"),
        ("rm input", "rank [12] on node [bc] needs {}/input: No such file"),
    ],
    ids=["changed", "removed"],
)
def test_anothers_change_to_a_later_hosts_input_is_refused_until_it_is_forced(box, meddling, complaint):
    hosts = hosts_apart(box, "abc")
    box.write("input", "first\n")
    change_and_kill(box, ["1:open r input", "2:open r input"], ["0:sh echo 1 >out"], ranks=3, options=hosts)
    box.spawn("sh", "-c", meddling).finish()
    complaint, meddled = complaint.format(re.escape(str(box.work))), snapshot(box.work)
    assert len(re.findall(complaint, box.restart(*hosts).finish(125).stderr)) == 1
    assert snapshot(box.work) == meddled
    forced = run_to_end(box, restart_and_hold(box, "--force", *hosts, ranks=3))
    assert re.search(f"--force: overruled: {complaint}", forced.stderr)


def test_cut_that_a_third_hosts_append_has_hidden_is_refused(box):
    hosts = hosts_apart(box, "abc")
    script = ["2:open a log", "2:put one", "save", *gate(box, "saved"), "1:sh echo much longer >>log", "meet"]
    job = box.start(3, PUPPET, *script, *gate(box, "changed"), options=hosts)
    job.wait_for_output("at saved", 3)
    os.truncate(box.work / "log", 0)
    let_on(box, "saved")
    job.wait_for_output("at changed", 3)
    box.kill_ranks(job)
    complaint = f"someone else has changed {box.work}/log, which rank 2 on node c has open"
    assert complaint in box.restart(*hosts).finish(125).stderr
