"""Where a job's files cannot be put back safely, it does not start."""

import json
import os
import re
import shutil
import time

import pytest
from harness import wait_until
from trees import (
    PUPPET,
    TREE,
    change_and_kill,
    gate,
    kill_everything,
    let_on,
    restart_and_hold,
    run_to_end,
    run_until_changed,
    snapshot,
)


def displaced(box):
    return sorted(path.read_text() for path in box.work.glob("ck/displaced/*"))


@pytest.mark.parametrize(
    "meddling, complaint",
    [
        ("echo other >input", "someone else has changed {}/input, which rank 0 has open"),
        ("rm input", "rank 0 needs {}/input: No such file"),
        ("echo theirs >>log", "someone else has written to {}/log, which the job has changed since"),
        ("echo theirs >>out/new", "someone else has written to {}/out/new, which the job has made since"),
        ("echo theirs >out/notes", "someone else has put {}/out/notes into a directory that the job has made"),
        ("rm log", "{}/log, which the job has changed since, is gone"),
    ],
    ids=["input changed", "input removed", "append", "append to new", "new in new", "output removed"],
)
def test_anothers_change_is_refused_by_name_until_it_is_forced(box, meddling, complaint):
    box.write("input", "first\n")
    change_and_kill(box, ["sh echo 1 >log", "open r input"], ["sh echo 2 >>log; mkdir out; echo 1 >out/new"])
    box.spawn("sh", "-c", meddling).finish()
    complaint, meddled = complaint.format(box.work), snapshot(box.work)
    assert complaint in box.restart().finish(125).stderr and complaint in box.belay("verify", "ck", status=1).stderr
    (listed,) = json.loads(box.belay("list", "ck", "--json").stdout)["generations"]
    assert listed["is_restorable"] is False and complaint in listed["obstacle"]
    assert complaint in box.restart("--dry-run").finish(125).stdout
    assert snapshot(box.work) == meddled
    assert f"--force: overruled: {complaint}" in run_to_end(box, restart_and_hold(box, "--force")).stderr
    assert "theirs" not in meddling or any("theirs" in text for text in displaced(box))


def test_what_others_do_beside_the_job_is_left_alone(box):
    box.write("input", "first\n")
    change_and_kill(box, ["open r input", "open a shared", "put one"], ["sh echo 1 >out"])
    box.spawn("sh", "-c", "echo first >input; echo theirs >>shared; echo theirs >notes").finish()
    assert "--force" not in run_to_end(box, restart_and_hold(box)).stderr
    assert [(box.work / name).read_text() for name in ("shared", "notes")] == ["one\ntheirs\n", "theirs\n"]


@pytest.mark.parametrize("nodes", ["", "ab"])
def test_lines_that_another_writer_adds_between_the_jobs_are_not_cut(box, nodes):
    options = box.hosts(*nodes) if nodes else []
    after = ["put two", *gate(box, "between"), "put three"]
    job = box.start(2, PUPPET, "open a log", "save", *after, "meet", *gate(box, "changed"), options=options)
    job.wait_for_output("at between", 2)
    box.spawn("sh", "-c", "echo theirs >>log").finish()
    let_on(box, "between")
    job.wait_for_output("at changed", 2)
    box.kill_ranks(job)
    assert "someone else has written to" in box.restart().finish(125).stderr


def test_anothers_append_is_noticed_after_the_whole_node_was_killed(box):
    run_until_changed(box, ["open a log"], ["put one"])
    log = next(box.work.glob("ck/undo/*.log"))
    size = log.stat().st_size
    wait_until(lambda: log.stat().st_size > size or time.time() - log.stat().st_mtime > 1, "the file to go quiet")
    time.sleep(0.5)
    kill_everything(box)
    box.spawn("sh", "-c", "echo theirs >>log").finish()
    assert "someone else has written to" in box.restart().finish(125).stderr


def test_generation_that_cannot_be_restored_gives_way(box):
    script = ["sh echo 1 >log", "save", *gate(box, "first"), "open r input", "sh echo 2 >>log", "save"]
    script += gate(box, "end")
    box.write("input", "first\n")
    let_on(box, "first")
    job = box.start(1, PUPPET, *script)
    job.wait_for_output("at end")
    box.kill_ranks(job)
    box.write("input", "second\n")
    listed = json.loads(box.belay("list", "ck", "--json").stdout)["generations"]
    assert [entry["is_restorable"] for entry in listed] == [True, False]
    assert "would resume from checkpoint 1" in box.restart("--dry-run").finish().stdout
    let_on(box, "end")
    assert "Trying checkpoint 1" in box.restart().finish().stderr
    assert (box.work / "log").read_text() == "1\n2\n"


@pytest.mark.parametrize("damage", ["flipped", "missing", "kept file gone"])
def test_damaged_log_is_named_and_costs_only_older_generations(box, damage):
    script = ["sh echo 1 >a; echo 1 >b", "save", "sh echo 2 >a; rm b", "save", "sh echo 3 >a", *gate(box, "end")]
    job = box.start(1, PUPPET, *script)
    job.wait_for_output("at end")
    box.kill_ranks(job)
    log = box.work / "ck/undo/1-3-0.log"
    if damage == "flipped":
        log.write_bytes(log.read_bytes().replace(b"1\n", b"7\n"))
    else:
        (log if damage == "missing" else next(box.work.glob("ck/undo/1-3-0.kept/*"))).unlink()
    assert re.search(r"checkpoint 1 cannot be used: .*undo/1-3-0\.", box.belay("verify", "ck", status=1).stderr)
    box.restart("--generation", 1).finish(125)
    assert (box.work / "a").read_text() == "3\n"
    let_on(box, "end")
    box.restart().finish()


def test_dry_run_says_what_would_be_done_and_touches_nothing(box):
    change_and_kill(box, [TREE], ["sh echo 1 >>a; echo 1 >b; mv d x; mv big large; rm link; mkdir n; chmod 700 c"])

    def state():
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in box.work.rglob("*")}

    before = state()
    lines = box.restart("--dry-run").finish().stdout.replace(f"{box.work}/", "").splitlines()
    assert state() == before and lines[0].startswith("would resume from checkpoint 1, which is ")
    assert sorted(line.removeprefix("  would ") for line in lines[1:]) == [
        "cut a back from 4 to 2 bytes",
        "put back link",
        "remove n/",
        "rename large back to big",
        "rename x back to d",
        "restore 2 of the 2 bytes of b",
        "restore the mode of c to 0644",
    ]


@pytest.mark.parametrize("command", ["cp -a work copy", "mv work copy", "mkdir copy; tar -cC work . | tar -xC copy"])
def test_directory_that_was_copied_or_moved_restarts_where_it_is(box, command):
    before = ["sh mkdir d; echo 1 >d/a; echo 1 >gone", f"open a {box.work}/log", "put one"]
    after = ["put two", f"sh cd {box.work}; echo 2 >>d/a; rm {box.work}/gone", f"open w {box.work}/d/new", "put new"]
    job, then = run_until_changed(box, before, after, end=["put end"])
    box.kill_ranks(job)
    box.spawn("sh", "-c", command, cwd=box.root).finish()
    copy, original = box.root / "copy", snapshot(box.work, leave_out=())
    job = restart_and_hold(box, cwd=copy)
    assert snapshot(copy) == then and f"now runs in {copy}" in job.stderr
    let_on(box, "saved")
    job.wait_for_output("at changed")
    box.belay("checkpoint", "job", "--stop", cwd=copy)
    job.finish(75)
    copy = copy.rename(box.root / "once more")
    run_to_end(box, box.restart(cwd=copy))
    assert {name: entry[-1] for name, entry in snapshot(copy).items() if name != "d"} == {
        "log": b"one\ntwo\n",
        "d/a": b"1\n2\n",
        "d/new": b"new\nend\n",
    }
    assert snapshot(box.work, leave_out=()) == original


@pytest.mark.parametrize("way", ["sh echo 1 >>link", "raw {}/log"], ids=["by a link", "without libc"])
def test_copy_is_ended_before_it_writes_to_the_original(box, way):
    job, _ = run_until_changed(box, [f"sh echo 0 >log; ln -s {box.work}/log link"], [], end=[way.format(box.work)])
    box.kill_ranks(job)
    box.spawn("cp", "-a", box.work, box.root / "copy").finish()
    let_on(box, "saved")
    let_on(box, "changed")
    assert f"{box.work}/log cannot be changed safely" in box.restart(cwd=box.root / "copy").finish(1).stderr
    assert (box.work / "log").read_text() == "0\n"


def test_copy_of_the_checkpoints_alone_does_not_cut_the_originals_files(box):
    change_and_kill(box, ["open a log"], ["put one"])
    box.spawn("sh", "-c", "mkdir ../backup; cp -a ck ../backup; cp -a ck again").finish()
    for copy in ("../backup/ck", "again"):
        assert f"belongs to the job in {box.work}/ck" in box.belay("restart", copy, status=125).stderr
    assert (box.work / "log").read_text() == "one\n"
    shutil.rmtree(box.work / "ck")
    run_to_end(box, restart_and_hold(box, directory="../backup/ck"))
    assert (box.work / "log").read_text() == "one\n"


def test_finished_job_is_restarted_only_by_force(box):
    box.start(1, PUPPET, "save", "sh echo result >>out").finish()
    assert "has finished; --force" in box.restart().finish(125).stderr and not displaced(box)
    box.restart("--force").finish()
    assert (box.work / "out").read_text() == "result\n" and displaced(box) == ["result\n"]


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_restart_that_waits_names_the_holder_and_does_not_run_what_that_has_finished(box, options):
    change_and_kill(box, [], ["sh echo result >>out"])
    first = restart_and_hold(box)
    second = box.restart(*options)
    wait_until(lambda: f"(pid {first.pid} on {os.uname().nodename}) holds" in second.stderr, "it to name the holder")
    run_to_end(box, first)
    assert re.search("has finished while this restart waited|is using", second.finish(125).stderr)
    assert second.stdout == "" and (box.work / "out").read_text() == "result\n"
