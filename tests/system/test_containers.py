"""Jobs in Apptainer's containers, and under the limits of Docker's."""

import functools
import os
import subprocess

import pytest
from harness import program
from mpis import cached, prefix_of
from portable import built_for_any_glibc, root_of, unpacked
from test_checkpoint import assert_same_as_unbroken
from test_trees import assert_family_as_unbroken


@pytest.fixture
def apptainer(box):
    """The command that runs a program in Debian 13, with that one's Open MPI 5."""
    tool = prefix_of("apptainer") / "bin/apptainer"
    if box.spawn("unshare", "--user", "--map-root-user", "true").finish(None).status != 0:
        pytest.skip("this machine allows no user namespaces, which Apptainer needs")
    box.environment["PATH"] += f":{tool.parent}"
    if os.geteuid() == 0:  # udev opens /dev/fuse to all. Without it, the test's own processes get such a node.
        script = f"""mount -t tmpfs none {box.root}/dev; mknod -m 666 {box.root}/dev/fuse c 10 229
            mount --bind {box.root}/dev/fuse /dev/fuse; exec setpriv --reuid={box.uid} --clear-groups "$@" """
        (box.root / "dev").mkdir()
        box.spawn = functools.partial(box.spawn, "unshare", "--mount", "sh", "-ec", script, "sh", user=0)

    def make(directory):
        directory.mkdir()
        subprocess.run(["cp", "-a", root_of("trixie"), directory / "tree"], check=True)
        build = [tool, "-s", "build", "--mksquashfs-args=-comp zstd -Xcompression-level 1", "image.sif", "tree"]
        environment = {**os.environ, "PATH": box.environment["PATH"]}
        subprocess.run(build, cwd=directory, check=True, umask=0o022, env=environment)
        subprocess.run(["rm", "-r", directory / "tree"], check=True)

    return ["apptainer", "-s", "exec", cached("image", make) / "image.sif"]


def churn():
    return built_for_any_glibc("mpi_churn")


def save_and_kill(box, job, belay):
    job.wait_for_output("step", 3)
    assert "/usr/lib/x86_64-linux-gnu/libopen-pal.so.80" in open(f"/proc/{box.rank_pids()[0]}/maps").read()
    box.spawn(belay, "checkpoint", "job").finish()
    job.wait_for_more("step")
    box.kill_ranks(job)


def finish(box, job, earlier):
    job.wait_for_output("step", earlier.stdout.count("step"))
    box.write("stop")
    assert_same_as_unbroken(box, 2, [earlier.stdout, job.finish().stdout])


@pytest.mark.slow
def test_container_in_front_of_the_program_is_made_anew_on_other_nodes(box, apptainer):
    belay = unpacked() / "bin/belay"
    container = [*apptainer[:-1], "--cleanenv", "--env", f"BELAY_TEST={box.socket}", apptainer[-1]]
    job = box.spawn(belay, "run", "--name", "job", "--dir", "ck", "mpirun", "-n", 2, *container, churn())
    save_and_kill(box, job, belay)
    finish(box, box.spawn(belay, "restart", box.work / "ck", *box.hosts("a", "b"), cwd="/"), job)


def test_belay_inside_a_container_saves_and_restarts(box, apptainer):
    belay = unpacked() / "bin/belay"
    job = box.spawn(*apptainer, belay, "run", "-n", 2, "--name", "job", "--dir", "ck", churn())
    save_and_kill(box, job, belay)
    finish(box, box.spawn(*apptainer, belay, "restart", "ck"), job)


def test_container_that_cannot_hold_a_job_is_refused_with_the_cause(box, apptainer):
    def refusal(*words, status=125):
        return box.spawn(unpacked() / "bin/belay", "run", "-n", 1, *words).finish(status).stderr

    assert "its own process ids (--pid" in refusal(*apptainer[:-1], "--pid", apptainer[-1], "true")
    assert "could not be started in the container" in refusal(*apptainer[:-1], "absent.sif", "true")
    assert "started with `apptainer exec" in refusal("apptainer", "run", apptainer[-1], status=2)
    assert "needs an image and a program" in refusal("apptainer", "exec", "-B", "/a", "image.sif", status=2)
    assert "must all be in one container" in refusal(*apptainer, "true", ":", "-n", 1, "true", status=2)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for a mount namespace")
def test_tree_of_processes_survives_dockers_seccomp_profile_and_small_shared_memory(box):
    script = f'mount -t tmpfs -o size=64m none /dev/shm; exec setpriv --reuid={box.uid} --clear-groups "$@"'
    docker = {"through": ["unshare", "--mount", "sh", "-ec", script, "sh", program("deny_attach"), "docker"], "user": 0}
    job = box.spawn_belay("run", "-n", 2, "--name", "job", "--dir", "ck", program("mpi_family"), **docker)
    job.wait_for_output("step", 3)
    box.belay("checkpoint", "job", "--stop")
    restarted = job.finish(75) and box.spawn_belay("restart", "ck", **docker)
    restarted.wait_for_output("step", 3)
    box.write("stop")
    restarted.finish()
    (box.work / "stop").unlink()
    assert_family_as_unbroken(box, 2, [job.stdout, restarted.stdout])
