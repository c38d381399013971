"""A rank is its whole tree of processes."""

import os
import signal
import time

import pytest
from harness import SOURCE, program, wait_until
from recovering import ROLLED_BACK, wait_for_notice
from test_checkpoint import assert_same_as_unbroken
from test_rollback import signal_all
from trees import kill_everything, remove_tree, snapshot, steps_in, steps_of

WRAPPERS = {
    "script": "{}; echo $? >after-$BELAY_RANK",
    "time": "/usr/bin/time -f %U -o time-$BELAY_RANK {} && echo 0 >after-$BELAY_RANK",
    "numactl and timeout": "timeout 1000 numactl --localalloc {} & wait $!; echo $? >after-$BELAY_RANK",
    "closes descriptors": "python3 -c 'import subprocess; exit(subprocess.call(\"{}\"))'; echo $? >after-$BELAY_RANK",
    "tee": "set -o pipefail; stdbuf -oL {} | tee log-$BELAY_RANK; echo $? >after-$BELAY_RANK",
}


def assert_family_as_unbroken(box, ranks, outputs, **more):
    files = snapshot(box.work / "family")
    remove_tree(box.work / "family")
    unbroken = steps_of(box.mpirun(ranks, program("mpi_family"), max(steps_of(outputs[-1])), **more).finish().stdout)
    assert [step for output in outputs for step, digest in steps_in(output) if unbroken[step] != digest] == []
    assert snapshot(box.work / "family") == files
    remove_tree(box.work / "family")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapper_is_saved_and_goes_on_to_its_end(box, wrapper):
    job, outputs = box.start(2, "bash", "-c", WRAPPERS[wrapper].format(program("mpi_churn"))), []
    for _ in range(2):
        job.wait_for_output("step", 3)
        box.belay("checkpoint", "job")
        job.wait_for_more("step")
        kill_everything(box)
        outputs.append(job.finish(None).stdout)
        job = box.restart()
    wait_until(lambda: steps_of_churn(job.stdout) > max(map(steps_of_churn, outputs)), "new steps")
    box.write("stop")
    assert_same_as_unbroken(box, 2, [*outputs, job.finish().stdout])
    assert [(box.work / f"after-{rank}").read_text() for rank in range(2)] == ["0\n"] * 2
    if wrapper == "tee":
        steps = [int(line.split()[1]) for line in (box.work / "log-0").read_text().splitlines()]
        assert steps == sorted(set(steps)) and steps[-1] == steps_of_churn(job.stdout)


def steps_of_churn(output):
    return max((int(line.split()[1]) for line in output.splitlines(keepends=True) if line.endswith("\n")), default=0)


@pytest.mark.parametrize("wrapper", ["script", "tee"])
def test_program_that_is_killed_behind_its_wrapper_is_rolled_back(box, wrapper):
    script = WRAPPERS[wrapper].format(program("mpi_churn"))
    job = box.start(2, "bash", "-c", script, options=["--recovery", "replay"])
    job.wait_for_output("step", 3)
    box.belay("checkpoint", "job")
    os.kill(box.rank_pids()[1], signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    furthest = steps_of_churn(job.stdout)
    wait_until(lambda: steps_of_churn(job.stdout) > furthest + 5, "new steps")
    box.write("stop")
    assert_same_as_unbroken(box, 2, [job.finish().stdout])
    assert (box.work / "after-1").read_text() == "0\n"


def test_sigterm_to_every_process_of_a_tree_saves_it(box):
    job = box.start(2, "bash", "-c", WRAPPERS["tee"].format(program("mpi_churn")))
    job.wait_for_output("step", 3)
    signal_all(box.processes(), signal.SIGTERM)
    job.finish(75)
    box.write("stop")
    assert_same_as_unbroken(box, 2, [job.stdout, box.restart().finish().stdout])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.sampled
def test_pythons_pools_and_subprocesses_go_on(box, dice, method):
    box.write("pools.py", (SOURCE / "tests/system/real/pools.py").read_text())
    job = box.start(2, "python3", "pools.py", method)
    for _ in range(2):
        job.wait_for_output("step", dice.randint(4, 12))
        box.belay("checkpoint", "job")
        job.wait_for_more("step")
        kill_everything(box)
        job.finish(None)
        job = box.restart()
    job.wait_for_output("step", 4)
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2


@pytest.mark.parametrize("nodes", ["", "ab"], ids=["one node", "two nodes"])
@pytest.mark.sampled
def test_family_of_processes_gives_the_unbroken_result(box, dice, full, nodes):
    settings = {"env": {"FAMILY_SEED": str(dice.randrange(1 << 30))}}
    job, outputs = box.start(3, program("mpi_family"), options=box.hosts(*nodes) if nodes else [], **settings), []
    for life in range(60 if full else 4):
        for _ in range(dice.randint(1, 2)):
            job.wait_for_more("step")
            time.sleep(dice.uniform(0, 0.05))
            box.belay("checkpoint", "job")
        job.wait_for_more("step")
        box.kill_ranks(job) if dice.random() < 0.5 else kill_everything(box)
        outputs.append(job.finish(None).stdout)
        wait_until(lambda: not box.processes(), "the whole family to end")
        job = box.restart(*(box.hosts(*nodes[: dice.randint(1, 2)]) if nodes else []))
    furthest = max(max(steps_of(output), default=0) for output in outputs)
    wait_until(lambda: max(steps_of(job.stdout), default=0) > furthest or job.popen.poll() is not None, "new steps")
    box.write("stop")
    assert_family_as_unbroken(box, 3, [*outputs, job.finish().stdout], **settings)


def test_short_lived_process_that_cannot_be_saved_only_delays_a_checkpoint(box):
    obstacles = "busybox sleep 0.5; bash -c 'exec 9<>/dev/ptmx; sleep 0.5'"
    job = box.start(2, "sh", "-c", f"({obstacles}) & exec {program('mpi_cases')} waits")
    job.wait_for_output("ready")
    box.belay("checkpoint", "job", "--stop")
    box.write("stop")
    assert box.restart().finish().stdout.count("passed") == 2
