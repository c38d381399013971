"""Temporary and node-local files come back wherever their ranks do."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import MIB
from trees import (
    PUPPET,
    change_and_kill,
    gate,
    hosts_apart,
    let_on,
    restart_and_hold,
    run_to_end,
    run_until_changed,
    snapshot,
)


@pytest.fixture
def elsewhere(box):
    """A directory on another file system than the sandbox."""
    path = Path(tempfile.mkdtemp(dir="/dev/shm"))
    os.chown(path, box.uid, -1)
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize("is_emptied", [False, True], ids=["left", "emptied"])
def test_temporary_files_come_back(box, elsewhere, is_emptied):
    places = (box.temporary, elsewhere)
    for place in places:
        box.spawn("sh", "-c", f"echo staged >{place}/input; echo later >{place}/unread").finish()
    before = [
        f"sh cd {place}; mkdir -p own/sub; echo 1 >own/sub/a; ln own/sub/a own/b; ln -s b own/c; echo 1 >closed; "
        "truncate -s 100M own/sparse; chmod 500 own/sub"
        for place in places
    ]
    before += [f"open r {elsewhere}/input", f"open a {box.temporary}/open", "put one"]
    after = [f"sh cd {place}; echo 2 >>own/b; mv own moved; rm closed unread; echo 1 >new" for place in places]
    job = box.start(1, PUPPET, *before, "save", *gate(box, "saved"), *after, "put two", *gate(box, "changed"))
    job.wait_for_output("at saved")
    then = [snapshot(place, leave_out=()) | {"own/sparse": (place / "own/sparse").stat().st_size} for place in places]
    let_on(box, "saved")
    job.wait_for_output("at changed")
    box.kill_ranks(job)
    (box.root / "saved").unlink()
    if is_emptied:
        box.spawn("sh", "-c", f"chmod -R u+w {box.temporary} {elsewhere}; rm -r {box.temporary} {elsewhere}/*").finish()
        del then[0]["input"]  # which the job never touched
    job = restart_and_hold(box)
    assert [snapshot(place) | {"own/sparse": (place / "own/sparse").stat().st_size} for place in places] == then
    run_to_end(box, job)
    assert (box.temporary / "open").read_text() == "one\ntwo\n"
    assert sum(path.stat().st_size for path in box.work.glob("ck/packs/*")) < 8 * MIB
    subprocess.run(["chmod", "-R", "u+w", box.temporary, elsewhere], check=True)


@pytest.mark.parametrize("change", ["rm a", "echo 2 >>a; chmod 400 a; rm a"])
def test_temporary_file_with_two_names_comes_back_as_one(box, change):
    change_and_kill(box, ["sh cd $TMPDIR; echo 1 >a; ln a b"], [f"sh cd $TMPDIR; {change}"])
    job = restart_and_hold(box)
    assert snapshot(box.temporary) == dict.fromkeys("ab", ("-rw-r--r--", "a", b"1\n"))
    run_to_end(box, job)


def test_each_nodes_own_files_follow_its_ranks(box):
    state = box.temporary / "state"
    before = [f"open a {state}", "0:put zero", "1:put one", "close"]
    job, _ = run_until_changed(box, before, [f"open a {state}", "put later"], ranks=2, options=hosts_apart(box, "ab"))
    box.kill_ranks(job)
    assert f"two nodes each had a file {state} of their own" in box.restart(*hosts_apart(box, "c")).finish(125).stderr
    run_to_end(box, restart_and_hold(box, *hosts_apart(box, "ca"), ranks=2))
    assert [(box.root / f"disk-{node}/state").read_text() for node in "ca"] == ["zero\nlater\n", "one\nlater\n"]
