"""At a restart, only the first host reads every undo log. The others' open files are judged all the same."""

import collections
import contextlib
import ctypes
import os
import re
import struct
import time

import pytest
from trees import (
    CHANGES,
    PUPPET,
    TREE,
    change_and_kill,
    gate,
    hosts_apart,
    kill_everything,
    let_on,
    restart_and_hold,
    run_to_end,
    run_until_changed,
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


def test_temporary_files_that_a_dead_host_had_not_logged_go_when_the_job_returns_there(box):
    before = ["sh mkdir $TMPDIR/many; ln -s $TMPDIR/many many"]
    run_until_changed(box, before, ["make 300"], options=hosts_apart(box, "a"))
    kill_everything(box)
    box.kill_ranks(restart_and_hold(box, *hosts_apart(box, "b")))
    job = restart_and_hold(box, *hosts_apart(box, "a"))
    assert snapshot(box.root / "disk-a") == {"many": "drwxr-xr-x"}
    run_to_end(box, job)


def test_temporary_file_that_another_generation_has_left_on_a_host_is_not_taken_for_anothers(box):
    def run_to(name, job):
        job.wait_for_output(f"at {name}")
        box.kill_ranks(job)

    script = ["sh mkdir $TMPDIR/t; echo 1 >$TMPDIR/t/x", "save", *gate(box, "first"), "sh echo 1 >$TMPDIR/t/y"]
    script += [*gate(box, "second"), "sh echo 22 >$TMPDIR/t/x", "save", *gate(box, "saved")]
    on_a, on_b = hosts_apart(box, "a"), hosts_apart(box, "b")
    run_to("first", box.start(1, PUPPET, *script, options=on_a))
    let_on(box, "first")
    let_on(box, "second")
    run_to("saved", box.restart(*on_b))
    (box.root / "second").unlink()
    run_to("second", box.restart("--generation", 1, *on_a))
    theirs = box.root / "disk-a/t/theirs"
    theirs.write_text("new\n")
    os.utime(theirs, (time.time() + 60,) * 2)
    refusal = box.restart("--generation", 2, *on_a).finish(125).stderr
    assert re.findall(r"someone else has written (?:to )?\S+/(\w+)", refusal) == ["theirs"]
    theirs.unlink()
    run_to_end(box, restart_and_hold(box, "--generation", 2, *on_a))
    assert (box.root / "disk-a/t/x").read_text() == "22\n"
