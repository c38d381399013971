"""A restarted job finds its files as they were at the checkpoint."""

import json
import os
import re
import signal

import pytest
from harness import GIB, MIB, program, read_proc
from recovering import ROLLED_BACK, wait_for_notice
from trees import (
    CHANGES,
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


def undo_bytes(box):
    return [entry["undo_bytes"] for entry in json.loads(box.belay("list", "ck", "--json").stdout)["generations"]]


@pytest.mark.parametrize("kind", CHANGES)
def test_change_is_undone(box, kind):
    job, then = run_until_changed(box, [TREE], CHANGES[kind])
    changed = snapshot(box.work)
    box.kill_ranks(job)
    job = restart_and_hold(box)
    assert snapshot(box.work) == then != changed
    run_to_end(box, job)
    assert snapshot(box.work) == changed
    lines = job.stderr.splitlines()
    assert re.fullmatch(r'belay: job "job" resumes from checkpoint 1, which is \d+s old', lines[0])
    assert len(lines) == 2 and lines[1].startswith("belay: files: ")


@pytest.mark.parametrize(
    "ending",
    ["", "; rm $t", "; rm d/e/* d/f; mv d/e e; mv d e/d; rmdir e/d; mv -T empty e"],
    ids=["name stays", "name goes", "its directory swallows the one above"],
)
def test_change_through_a_name_that_a_restart_gave_back_is_undone_under_the_other(box, ending):
    fork = f"sh t=d/e/twin; if test -e {box.root}/again; then echo more >>$t; chmod 600 $t{ending}; else rm $t; fi"
    script = [TREE, "sh mv twin d/e", "save", fork, *gate(box, "forked"), "save", *gate(box, "saved")]
    job = box.start(1, PUPPET, *script)
    let_on(box, "forked")
    job.wait_for_output("at saved")
    second = snapshot(box.work)
    (box.root / "forked").unlink()
    let_on(box, "again")
    for _ in range(2):
        box.kill_ranks(job)
        job = box.restart("--generation", 1)
        job.wait_for_output("at forked")
        assert (box.work / "c").read_text() == "c\nmore\n"
        box.kill_ranks(job)
        job = restart_and_hold(box)
        assert snapshot(box.work) == second
    run_to_end(box, job)


def test_open_file_comes_back_whatever_its_mode_and_name(box):
    before = ["open w+ made", "put one", "sh ln made named; rm made; chmod 444 named"]
    change_and_kill(box, before, ["put two"])
    run_to_end(box, restart_and_hold(box))
    assert snapshot(box.work) == {"named": ("-r--r--r--", "named", b"one\ntwo\n")}


def test_open_file_whose_only_name_cannot_be_found_is_refused(box):
    script = ["open w+ made", "sh mkdir d; ln made d/named; rm made", *gate(box, "linked"), "sh rm d/named"]
    job = box.start(1, PUPPET, "save", *script, "save", "put one", "save")
    job.wait_for_output("at linked")
    assert "has a hard link in another directory" in box.belay("checkpoint", "job", status=1).stderr
    let_on(box, "linked")
    job.finish()


def test_mapped_file_is_still_the_jobs_after_a_rename_has_failed(box):
    before = ["sh echo 1 >a; mkdir -m 500 d", "save", "open r+ a", "map 0", "close", "sh ! mv a d/b 2>&-"]
    then = change_and_kill(box, before, ["sh mv a b", "nap 50", "map 1"])
    job = restart_and_hold(box)
    assert snapshot(box.work) == then
    run_to_end(box, job)


@pytest.mark.parametrize("change", ["mv d/a b", "rm d/a", "echo new >b; mv b d/a", "mv d e; echo more >>e/a"])
def test_mapped_file_loses_its_path_as_soon_as_the_first_checkpoint_lets_the_job_go_on(box, change):
    """Its inputs take long to hash, so ckptd is late to read which files are mapped."""
    inputs = [verb for name in "wxyz" for verb in (f"sh truncate -s 256M {name}", f"open r {name}")]
    before = [*inputs, "sh mkdir d; truncate -s 9000 d/a", "open r+ d/a", "map 8000", "close", "say ready"]
    after = [f"sh until test -e ck/undo; do echo >>ticks; done; {change}", "nap 600", "map 0"]

    def contents():
        return {name: (box.work / name).read_bytes() for name in ("d/a", "e/a", "b") if (box.work / name).exists()}

    job = box.start(1, PUPPET, *before, *after, *gate(box, "changed"))
    job.wait_for_output("ready")
    box.belay("checkpoint", "ck")
    job.wait_for_output("at changed")
    changed = contents()
    box.kill_ranks(job)
    let_on(box, "changed")
    box.restart().finish()
    assert contents() == changed


def test_mapping_that_has_grown_before_the_first_checkpoint(box):
    before = ["sh truncate -s 9000 a", "open r+ a", "map 0", "map 8000"]
    then = change_and_kill(box, before, ["map 8001"])
    job = restart_and_hold(box)
    assert snapshot(box.work) == then and (box.work / "a").read_bytes()[8000:8002] == b"\1\0"
    run_to_end(box, job)


def test_any_kept_generation_restores_also_after_an_older_one(box):
    stages = ["sh echo 1 >a; mkdir d", "sh echo 2 >>a; mv d e; echo x >e/f", "sh rm a; echo y >e/f", "sh rm -r e"]
    script = [verb for number, stage in enumerate(stages, 1) for verb in (stage, "save", *gate(box, str(number)))]
    job, trees = box.start(1, PUPPET, *script, options=["--keep", 4]), {}
    for number in range(1, 5):
        job.wait_for_output(f"at {number}")
        trees[number] = snapshot(box.work)
        let_on(box, str(number)) if number < 4 else box.kill_ranks(job)
    for number in range(1, 4):
        (box.root / str(number)).unlink()
    for number in (1, 3, 2, 4, 1):
        job = box.restart("--generation", number)
        job.wait_for_output(f"at {number}")
        assert snapshot(box.work) == trees[number]
        box.kill_ranks(job)


@pytest.mark.parametrize("nodes", ["", "ab"])
def test_rollback_to_the_beginning_undoes_all(box, nodes):
    box.write("input", "1\n")
    script = ["0:sh mkdir out; mv input out/; echo 2 >>out/input", "meet", "open a out/log", "put one", "meet"]
    options = ["--recovery", "restart", *(box.hosts(*nodes) if nodes else [])]
    job = box.spawn_belay("run", "-n", 2, "--name", "job", *options, PUPPET, *script, *gate(box, "end"))
    job.wait_for_output("at end", 2)
    os.kill(box.rank_pids()[1], signal.SIGKILL)
    job.wait_for_output("at end", 4)
    let_on(box, "end")
    assert "rolling the whole job back to the beginning" in job.finish().stderr
    assert [(box.work / "out" / name).read_text() for name in ("input", "log")] == ["1\n2\n", "one\none\n"]
    assert not (box.work / "job.belay/undo").exists()


def test_recovery_leaves_no_directory_that_it_had_no_use_for(box):
    box.belay("run", "-n", 1, "--recovery", "restart", PUPPET, "sh echo 1 >out")
    assert os.listdir(box.work) == ["out"]


def test_resume_before_the_first_checkpoint_begins_with_the_files_as_they_were(box):
    script = ["open a log", "put one", "sh mkdir out", *gate(box, "end")]
    job = box.start(1, PUPPET, *script, options=["--resume"])
    job.wait_for_output("at end")
    kill_everything(box)
    let_on(box, "end")
    box.start(1, PUPPET, *script, options=["--resume"]).finish()
    assert (box.work / "log").read_text() == "one\n"


def test_job_that_is_never_saved_is_not_watched(box):
    job = box.start(1, PUPPET, "sh echo 1 >out", *gate(box, "start"), "save", *gate(box, "end"))
    job.wait_for_output("at start")
    before = read_proc(box.rank_pids()[0], "status")
    assert os.listdir(box.work / "ck") == ["lock"]
    let_on(box, "start")
    job.wait_for_output("at end")
    after = read_proc(box.rank_pids()[0], "status")
    filters = [int(re.search(r"filters:\s+(\d+)", text)[1]) for text in (before, after)]
    own = read_proc("self", "status")
    assert re.search(r"NoNewPrivs:.*", before)[0] in own and f"filters:\t{filters[0]}\n" in own
    assert filters[1] == filters[0] + 1
    let_on(box, "end")
    job.finish()


def test_large_files_cost_only_what_changes(box):
    for name in ("trajectory", "scratch"):
        with box.write(name).open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, 4 * GIB)
            for offset in range(0, 4 * GIB, 256 * MIB):
                os.pwrite(file.fileno(), b"old\n" * MIB, offset)
    frame = ["seek end", "put frame", "seek 0", "put header", "save"]
    job = box.start(1, PUPPET, "open r+ trajectory", "save", *frame, *frame, "sh rm scratch", *gate(box, "end"))
    job.wait_for_output("at end")
    box.kill_ranks(job)
    assert [size < MIB for size in undo_bytes(box)] == [True, True, False] and undo_bytes(box)[2] > 4 * GIB
    (kept,) = box.work.glob("ck/undo/*.kept/*")
    assert kept.stat().st_mtime < (box.work / "ck/gen-000001/launch").stat().st_mtime, "it is the file itself"
    assert "cut" in box.restart("--generation", 1, "--dry-run").finish().stdout


def test_file_on_another_file_system_is_kept_there_and_leaves_no_litter(box, mounts):
    elsewhere = mounts("disk", "-t", "tmpfs", "checkpoints")
    options = ["--dir", elsewhere / "ck", "--keep", 1]
    inode = box.write("input", "x" * MIB).stat().st_ino
    job, then = run_until_changed(box, [], ["sh rm input"], options=options)
    box.kill_ranks(job)
    (link,) = (elsewhere / "ck").glob("undo/*.kept/*")
    kept = link.resolve()
    assert [path.stat().st_ino for path in kept.iterdir() if path.name != "owner"] == [inode]
    job = restart_and_hold(box, directory=elsewhere / "ck")
    assert snapshot(box.work) == then and (box.work / "input").stat().st_ino == inode
    run_to_end(box, job)
    assert not kept.parent.exists()


def test_old_logs_go_with_their_generations(box):
    round_ = ["sh rm f; head -c 2000000 /dev/zero >f", "save"]
    job = box.start(1, PUPPET, "sh : >f", "save", *round_ * 5, *gate(box, "end"), options=["--keep", 2])
    job.wait_for_output("at end")
    assert len(list(box.work.glob("ck/undo/*.log"))) == 2 and 2000000 < undo_bytes(box)[0] < 2100000
    assert re.search(r"UNDO +RESTORABLE.*\n5 .* 1\.9 MiB +yes ", box.belay("list", "ck").stdout)
    let_on(box, "end")
    job.finish()


@pytest.mark.parametrize("victims", ["ranks", "node"])
@pytest.mark.sampled
def test_many_files_come_and_go(box, victims):
    (box.work / "many").mkdir()
    os.chown(box.work / "many", box.uid, -1)
    for number in range(3000):
        box.write(f"many/old{number}", str(number))
    job, then = run_until_changed(box, [], ["remove 2500", "make 3000"])
    box.kill_ranks(job) if victims == "ranks" else kill_everything(box)
    job = restart_and_hold(box)
    assert snapshot(box.work) == then and "2500 put back, 3000 removed" in job.stderr
    run_to_end(box, job)


def test_batch_of_files_that_begins_while_another_rank_renames_a_directory_is_undone(box):
    """It begins with the file that is made during the rename's sync, for one of these numbers of earlier files."""

    def make(directory, numbers):
        return [f"1:{verb}" for number in numbers for verb in (f"open w {directory}/{number}", "close")]

    script = []
    for earlier in range(8, 13):
        script += [*make(earlier, range(earlier)), "meet", f"0:sh mv d{earlier} e{earlier}", "1:nap 25"]
        script += [*make(earlier, range(earlier, earlier + 10)), *(f"1:raw {earlier}/{n}" for n in "abcd"), "meet"]
    slow = {"LD_PRELOAD": str(program("faults.so")), "FAULT_SYNC_MS": "50"}
    directories = "0:sh for n in $(seq 8 12); do mkdir $n d$n; done"
    then = change_and_kill(box, [directories], [*script, "save"], ranks=2, env=slow)
    job = restart_and_hold(box, "--generation", 1, ranks=2)
    assert snapshot(box.work) == then
    run_to_end(box, job)


def test_files_that_a_dead_node_had_not_logged_stay_away_at_a_later_generation(box):
    script = ["sh mkdir many", "save", *gate(box, "first"), "save", *gate(box, "saved"), "make 300", *gate(box, "end")]
    let_on(box, "first")
    let_on(box, "saved")
    box.start(1, PUPPET, *script).wait_for_output("at end")
    kill_everything(box)
    for generation, name in ((1, "first"), (2, "saved")):
        (box.root / name).unlink()
        job = box.restart("--generation", generation)
        job.wait_for_output(f"at {name}")
        assert os.listdir(box.work / "many") == []
        box.kill_ranks(job)


@pytest.mark.parametrize(
    "own, others, cause",
    [
        (["open r+ a", "put 1"], ["open r+ a", "put 2"], "it would read what it has since written|it would write"),
        (["open r a", "show"], ["sh echo 2 >a"], r"it has read \S+/a, which has changed since"),
        (["sh echo 1 >new"], ["open r new", "show"], r"it would (empty|write to) \S+/new again"),
        (["sh mkdir new"], ["sh echo 1 >new/f"], r"it and other ranks have been in \S+/new"),
    ],
    ids=["overwritten", "read", "written", "directory"],
)
def test_replay_that_would_meet_other_ranks_in_a_file_is_a_rollback(box, own, others, cause):
    steps = [*(f"1:{verb}" for verb in own), "meet", *(f"0:{verb}" for verb in others)]
    job, _ = run_until_changed(box, ["0:sh echo 0 >a"], steps, ranks=2, options=["--recovery", "replay"])
    changed = snapshot(box.work)
    os.kill(box.rank_pids()[1], signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    assert re.search(f"cannot be replayed: ({cause})", run_to_end(box, job).stderr) and snapshot(box.work) == changed
