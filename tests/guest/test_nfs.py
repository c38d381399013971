"""A job's files and checkpoints on real NFS, with `flock` local to each node. A node is a host name and a mount with
a cache of its own. tests/system/test_drivers.py runs this file in the guest."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import wait_until
from trees import PUPPET, gate, kill_everything, let_on, restart_and_hold, run_to_end, snapshot

EXPORT = Path("/srv/export")
HOME = "/srv/home"
SERVER = f"""mkdir -p {EXPORT} {HOME} /run/rpcbind; mount -t tmpfs -o mode=777 export {EXPORT}
    modprobe -a nfsd nfsv3; mount -t nfsd nfsd /proc/fs/nfsd; rpcbind
    exportfs -o rw,fsid=1,no_subtree_check,no_root_squash 127.0.0.1:{EXPORT}; rpc.mountd; rpc.nfsd -N 4 -H 127.0.0.1 4
    for node in a b; do
        mkdir /srv/$node; mount -t nfs -o vers=3,nolock,nosharecache 127.0.0.1:{EXPORT} /srv/$node
    done"""
NODE = f"""#!/bin/sh
node=$1
shift
BELAY_SOCKET=$BELAY_TEST-$node BELAY_INTERFACE=lo exec unshare --mount --uts sh -c \\
    'hostname "$0"; mount --bind "/srv/$0" {HOME}; cd "{HOME}/$JOB"; exec "$@"' "$node" "$@"
"""


@pytest.fixture(scope="module", autouse=True)
def server():
    subprocess.run(["sh", "-ec", SERVER], check=True)


@pytest.fixture
def home(box):
    """The job's directory, as the server has it."""
    box.uid = 0
    box.environment["JOB"] = box.root.name
    box.write("node", NODE).chmod(0o755)
    (EXPORT / box.root.name).mkdir()
    return EXPORT / box.root.name


def on(box, node):
    return {"through": [box.work / "node", node]}


def run_and_change(box, home, ranks, before, after, *options, end=()):
    script = [*before, "save", *gate(box, "saved"), *after, "meet", *gate(box, "changed"), *end]
    job = box.spawn_belay("run", "-n", ranks, "--name", "job", "--dir", "ck", *options, PUPPET, *script, **on(box, "a"))
    job.wait_for_output("at saved", ranks)
    then = named_files(home)
    let_on(box, "saved")
    job.wait_for_output("at changed", ranks)
    (box.root / "saved").unlink()
    return job, then


def named_files(home):
    return {name: entry for name, entry in snapshot(home).items() if not name.startswith(".nfs")}


def test_nfs_lock_holds_on_another_node_until_its_holder_dies(box, home):
    job, then = run_and_change(box, home, 1, ["sh echo 1 >log"], ["sh echo 2 >>log; mkdir d; echo 1 >d/new"])
    subprocess.run(["flock", "-n", f"/srv/b/{home.name}/ck/lock", "true"], check=True)  # so flock would not do
    assert f"(pid {job.pid} on a)" in box.spawn_belay("restart", "ck", **on(box, "b")).finish(125).stderr
    assert (home / "log").read_text() == "1\n2\n"
    kill_everything(box)
    job = restart_and_hold(box, **on(box, "b"))
    assert named_files(home) == then
    run_to_end(box, job)
    assert (home / "log").read_text() == "1\n2\n"


def test_nfs_write_is_undone_in_a_directory_that_another_node_has_renamed(box, home):
    before = ["0:sh for d in a b c; do mkdir $d; echo old >$d/log; done", "meet"]
    before += ["3:open r+ a/log", "4:open r+ b/log", "5:open r+ c/log"]
    after = ["0:sh mv a a1; mv b b1; mkdir b; echo new >b/log; mv b b2; mkdir b; mv c c1; mkdir c", "meet"]
    after += ["3:put changed", "4:put changed", "5:put changed", "meet", "0:sh mv c1/log c1/moved"]
    hosts = ["--launcher", box.work / "node", "--driver", "tcp", "--hosts", "a,b"]
    job, then = run_and_change(box, home, 6, before, after, *hosts)
    job.popen.kill()
    wait_until(lambda: not box.processes(), "the job to end")
    assert {(home / name).read_text() for name in ("a1/log", "b1/log", "c1/moved")} == {"changed\n"}
    job = restart_and_hold(box, *hosts, ranks=6, **on(box, "a"))
    assert named_files(home) == then
    run_to_end(box, job)


def test_nfs_files_that_are_removed_while_open_come_back(box, home):
    before = ["0:open w+ early", "1:open w+ late", "put one", "0:sh rm early; echo x >log"]
    after = ["1:sh rm late", "put two", "meet", "0:sh echo y >>log", "meet", "1:sh echo z >>log; mv log moved"]
    hosts = ["--launcher", box.work / "node", "--driver", "tcp", "--hosts"]
    job, then = run_and_change(box, home, 2, before, after, *hosts, "a,b", end=["show"])
    assert len(list(home.glob(".nfs*"))) == 2
    moved = (home / "moved").read_text()
    job.popen.kill()
    wait_until(lambda: not box.processes(), "the job to end")
    job = restart_and_hold(box, *hosts, "b,a", ranks=2, **on(box, "a"))
    assert named_files(home) == then
    assert run_to_end(box, job).stdout.count("one\ntwo\n") == 2
    wait_until(lambda: sorted(os.listdir(home)) == ["ck", "moved"], "the removed files to go")
    assert (home / "moved").read_text() == moved


def test_nfs_node_forgets_what_it_had_seen_of_anothers_later_files(box, home):
    hosts = ["--launcher", box.work / "node", "--driver", "tcp", "--hosts", "a,b"]
    job, _ = run_and_change(box, home, 2, ["0:sh mkdir d"], ["0:sh echo 1 >d/flag"], *hosts)
    job.popen.kill()
    wait_until(lambda: not box.processes(), "the job to end")
    as_b_has_it = Path(f"/srv/b/{home.name}/d/flag")
    assert as_b_has_it.exists()
    job = restart_and_hold(box, *hosts, ranks=2, **on(box, "a"))
    assert not as_b_has_it.exists()
    run_to_end(box, job)
