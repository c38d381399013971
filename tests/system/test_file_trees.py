"""Random operations on files from several ranks, with checkpoints, kills and restarts from random generations."""

import os
import signal
import time

import pytest
from harness import program, wait_until
from recovering import CAUGHT_UP, ROLLED_BACK
from trees import assert_trees_as_unbroken, hosts_apart, kill_everything, remove_tree, steps_of

RANKS = 3


def go_on(job, dice):
    job.wait_for_output("step", job.stdout.count("step") + dice.randint(1, 12))


@pytest.mark.parametrize("layout", ["one node", "three nodes", "three hosts"])
def test_whole_tree_is_that_of_an_unbroken_run(box, dice, full, layout):
    def on(nodes):
        return hosts_apart(box, nodes) if layout == "three hosts" else box.hosts(*nodes)

    nodes = "" if layout == "one node" else "abc"
    settings = {"env": {"TREE_SEED": str(dice.randrange(1 << 30))}}
    hosts = on(nodes) if nodes else []
    job, outputs = box.start(RANKS, program("mpi_tree"), options=["--keep", 4, *hosts], **settings), []
    for life in range(100 if full else 8):
        for _ in range(dice.randint(life == 0, 2)):
            go_on(job, dice)
            box.belay("checkpoint", "job")
        go_on(job, dice)
        fate = dice.choice(["ranks", "node", "node and scratch"])
        box.kill_ranks(job) if fate == "ranks" else kill_everything(box)
        outputs.append(job.finish(None).stdout)
        wait_until(lambda: not box.processes(), "the job to end")
        if fate == "node and scratch":
            for tree in (*box.temporary.glob("tree"), *box.root.glob("disk-*/tree")):
                remove_tree(tree)
        if dice.random() < 0.3:
            job = box.restart("--generation", dice.choice(box.generations()), *hosts)
            time.sleep(dice.uniform(0.05, 0.4))
            kill_everything(box)
            outputs.append(job.finish(None).stdout)
        generation = dice.choice(box.generations())
        print(f"{fate} killed; restarting from {generation}")
        # Hosts that have each had their own temporary tree cannot become one.
        order = dice.sample("abcd", 3) if layout == "three hosts" else nodes[: dice.randint(1, 3)]
        job = box.restart("--generation", generation, *(on(order) if nodes else []))
    furthest = max(max(steps_of(output), default=0) for output in outputs)
    wait_until(lambda: max(steps_of(job.stdout), default=0) > furthest or job.popen.poll() is not None, "new steps")
    box.write("stop")
    outputs.append(job.finish().stdout)
    for rank, node in enumerate(order if layout == "three hosts" else ""):
        (box.temporary / "tree").mkdir(exist_ok=True)
        (box.root / f"disk-{node}/tree/{rank}").rename(box.temporary / f"tree/{rank}")
    assert_trees_as_unbroken(box, RANKS, outputs, **settings)


@pytest.mark.parametrize("recovery", ["restart", "replay"])
@pytest.mark.sampled
def test_whole_tree_is_that_of_an_unbroken_run_under_recovery(box, dice, full, recovery):
    settings = {"env": {"TREE_SEED": str(dice.randrange(1 << 30))}}
    if recovery == "replay":
        settings["env"]["TREE_APART"] = ""
    job = box.start(RANKS, program("mpi_tree"), options=["--recovery", recovery, "--max-restarts", 1000], **settings)

    def recoveries():
        assert job.popen.poll() is None, job.stderr[-3000:]
        return job.stderr.count(CAUGHT_UP) + job.stderr.count(ROLLED_BACK)

    for death in range(200):
        # A replay that is in doubt becomes a rollback, which does not count.
        if job.stderr.count(CAUGHT_UP if recovery == "replay" else ROLLED_BACK) == (60 if full else 6):
            break
        go_on(job, dice)
        # Ranks have made their directories together, which one of them cannot do again.
        if dice.random() < 0.6 if death > 0 else recovery == "replay":
            box.belay("checkpoint", "job")
            go_on(job, dice)
        before = recoveries()
        os.kill(dice.choice(box.rank_pids()), signal.SIGKILL)
        wait_until(lambda: recoveries() > before, "it to recover")
        furthest = max(steps_of(job.stdout))
        wait_until(lambda: recoveries() and max(steps_of(job.stdout)) > furthest + 2, "new steps")
    box.write("stop")
    assert_trees_as_unbroken(box, RANKS, [job.finish().stdout], **settings)
    assert death < 199, job.stderr[-3000:]
