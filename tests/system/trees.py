"""What the tests of a job's files share."""

import hashlib
import os
import re
import shutil
import signal
import stat
from pathlib import Path

import pytest
from harness import program, wait_until

PUPPET = program("puppet")
TREE = """sh mkdir -p d/e empty; for f in a b c d/f d/e/g; do echo $f >$f; done; ln -s a link; ln c twin; mkfifo pipe
    head -c 3000000 /dev/urandom >big; chmod 640 b"""
CHANGES = {
    "append": ["open a a", "put more"],
    "first opened later": ["open a log", "put one"],
    "overwrite in the middle": ["open r+ big", "bump 1500000"],
    "rewrite": ["open w a", "put other"],
    "truncate": ["sh truncate -s 1000 big"],
    "punch a hole": ["sh fallocate -p -o 1000000 -l 500000 big"],
    "replace": ["sh echo new >a.tmp; mv a.tmp a"],
    "rotate": ["sh mv b b.1; mv a b; echo new >a; echo more >>b"],
    "remove": ["sh rm big link pipe twin"],
    "remove a tree": ["sh rm -r d empty"],
    "remove and write on": ["open r+ big", "sh rm big", "bump 7"],
    "link and write": ["sh ln a other; echo more >>other; echo more >>twin"],
    "make directories": ["sh mkdir -p x/y/z; echo 1 >x/y/z/f; ln -s ../a x/link; chmod 500 x/y"],
    "swap directories": ["sh mv d/e e; mv d e/d; echo more >>e/d/f; mv e d; rmdir empty"],
    "directory becomes a link": ["sh cp -r d kept; rm -r d; ln -s kept d"],
    "modes": ["sh chmod 400 a; chmod 700 d; chmod 200 b; echo more >>b"],
    "mapping": ["open r+ big", "map 5", "map 2900000"],
    "without libc": ["raw a", "raw new"],
    "static child": ["sh busybox sh -c 'echo x >a; mv b d/b; mkdir n; rm c; dd if=a of=big conv=notrunc 2>&-'"],
    "child without the library": ["sh env -i /bin/sh -c 'echo x >a; /bin/mv d n'"],
    "copy over": ["sh cp big a; cat b >big"],
}
APART_LAUNCHER = """#!/bin/sh
node=$1
shift
mkdir -p "$HOME/disk-$node"
BELAY_SOCKET=$BELAY_TEST-$node BELAY_INTERFACE=lo exec unshare --mount --uts sh -c \\
    'hostname "$0"; mount --bind "$HOME/disk-$0" "$TMPDIR"; exec "$@"' "$node" "$@"
"""


def hosts_apart(box, names):
    """Options for hosts that each have a name of their own, and disk-NAME for their $TMPDIR."""
    if os.geteuid() != 0:
        pytest.skip("it needs root, to give each node a name and a disk of its own")
    box.uid = 0
    box.environment.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    launcher = box.root / "apart"
    launcher.write_text(APART_LAUNCHER)
    launcher.chmod(0o755)
    return ["--hosts", ",".join(names), "--launcher", launcher]


def describe(path, links):
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        return "link", os.readlink(path)
    if not stat.S_ISREG(status.st_mode):
        return stat.filemode(status.st_mode)
    contents = path.read_bytes()
    first_name = links.setdefault(status.st_ino, path.name)
    shown = contents if len(contents) < 200 else hashlib.sha1(contents).digest()
    return stat.filemode(status.st_mode), first_name, shown


def snapshot(root, leave_out=("ck",)):
    """Every name below a directory with its kind, mode and contents, and which names are one file."""
    links = {}
    paths = sorted(Path(parent, name) for parent, folders, files in os.walk(root) for name in folders + files)
    return {
        str(path.relative_to(root)): describe(path, links)
        for path in paths
        if path.relative_to(root).parts[0] not in leave_out
    }


def remove_tree(root):
    for parent, folders, _ in os.walk(root):
        for name in folders:
            if not Path(parent, name).is_symlink():
                Path(parent, name).chmod(0o700)
    shutil.rmtree(root)


def gate(box, name):
    """The verbs with which a puppet says that it has got here, and waits to be let on."""
    return [f"say at {name}", f"wait {box.root}/{name}"]


def let_on(box, name):
    (box.root / name).touch()


def run_until_changed(box, before, after, ranks=1, options=(), end=(), **more):
    """Starts a puppet that does one thing, is saved, does another, and waits. Returns it, and the working directory
    as it was at the checkpoint."""
    script = [*before, "save", *gate(box, "saved"), *after, "meet", *gate(box, "changed"), *end]
    job = box.start(ranks, PUPPET, *script, options=options, **more)
    job.wait_for_output("at saved", ranks)
    then = snapshot(more.get("cwd", box.work))
    let_on(box, "saved")
    job.wait_for_output("at changed", ranks)
    (box.root / "saved").unlink()
    return job, then


def change_and_kill(box, before, after, **more):
    job, then = run_until_changed(box, before, after, **more)
    box.kill_ranks(job)
    return then


def restart_and_hold(box, *options, directory="ck", ranks=1, **more):
    """The puppet is back at its checkpoint, and has done nothing since."""
    job = box.spawn_belay("restart", directory, *options, **more)
    job.wait_for_output("at saved", ranks)
    return job


def run_to_end(box, job):
    let_on(box, "saved")
    let_on(box, "changed")
    return job.finish()


def kill_everything(box):
    """As the death of their node does, which leaves none of them a moment to write anything."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in box.processes():
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                pass

    def all_have_ended():
        for pid in (left := box.processes()):  # a child that was just being started
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        return not left

    wait_until(all_have_ended, "the job's processes to end")


def steps_in(output):
    return [(int(step), digest) for step, digest in re.findall(r"^step (\d+) (\w+)\n", output, re.MULTILINE)]


def steps_of(output):
    return dict(steps_in(output))


def assert_trees_as_unbroken(box, ranks, outputs, command=None, **more):
    """Each run of mpi_tree in `outputs` took over from a checkpoint, and the last went furthest."""
    roots = (box.work / "tree", box.temporary / "tree")
    trees = [snapshot(root) for root in roots]
    for root in roots:
        remove_tree(root)
    last = max(steps_of(outputs[-1]))
    job = box.spawn(*command, last, **more) if command else box.mpirun(ranks, program("mpi_tree"), last, **more)
    unbroken = steps_of(job.finish(timeout=900).stdout)
    for life, output in enumerate(outputs):
        wrong = [step for step, digest in steps_in(output) if unbroken[step] != digest]
        assert not wrong, f"run {life} saw other files from step {wrong[0]} on"
    for root, tree in zip(roots, trees):
        differences = set(tree.items()) ^ set(snapshot(root).items())
        assert not differences, f"in {root}: {sorted(differences, key=str)[:10]}"
        remove_tree(root)
