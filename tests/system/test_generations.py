"""What generations cost, and that the last one outlives every fault."""

import errno
import json
import os
import pty
import re
import signal
import time
from pathlib import Path

import pytest
from harness import program, read_proc, wait_until
from test_store import ruin

MEMORY = program("process_memory")
MIB = 1 << 20


def start(box, ranks, mebibytes, kind, **more):
    job = box.start(ranks, MEMORY, mebibytes, kind, **more)
    job.wait_for_output("ready", ranks)
    return job


def save(box, *options):
    """Returns the MiB that it added."""
    box.belay("checkpoint", "ck", *options)
    return json.loads(box.belay("list", "ck", "--json").stdout)["generations"][-1]["new_bytes"] / MIB


def change(box, job, number, ranks=1):
    """4 MiB of each rank."""
    box.write(f"change-{number}")
    job.wait_for_output(f"change-{number}\n", ranks)


def comes_back_whole(box, ranks, *options):
    box.write("stop")
    (box.work / "ck/finished").unlink(missing_ok=True)
    restarted = box.restart(*options).finish()
    assert restarted.stdout.count("passed") == ranks
    (box.work / "stop").unlink()
    return restarted


@pytest.mark.parametrize("kind, least, most", [("random", 64, 68), ("text", 8, 24), ("zeros", 0, 4)])
def test_zeros_cost_nothing_and_what_compresses_is_compressed(box, kind, least, most):
    job = start(box, 1, 64, kind)
    assert least < save(box, "--stop") < most
    job.finish(75)
    comes_back_whole(box, 1)


def test_ranks_of_a_node_share_their_libraries_and_a_few_files(box):
    sizes = []
    for ranks in (1, 8):
        job = box.start(ranks, program("mpi_cases"), "waits") if ranks > 1 else box.start(1, program("mpi_churn"))
        job.wait_for_output("ready" if ranks > 1 else "step", ranks)
        sizes.append(save(box, "--stop"))
        job.finish(75)
        assert len([path for path in box.work.glob("ck/*/*")]) == 5
        (box.work / "ck").rename(box.work / f"ck-{ranks}")
    assert sizes[1] < 3 * sizes[0]


def test_node_with_many_ranks_is_saved_and_restored(box):
    job = box.start(80, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 80)
    save(box, "--stop")
    job.finish(75)
    comes_back_whole(box, 80)


def test_generation_costs_what_changed_even_after_a_move(box):
    job = start(box, 2, 64, "random")
    assert save(box) > 128
    change(box, job, 0, 2)
    assert 8 < save(box, "--stop") < 10
    job.finish(75)
    job = box.restart(*box.hosts("a", "b"))
    change(box, job, 1, 2)
    box.belay("checkpoint", "job", "--stop", env=box.on_node("a"))
    job.finish(75)
    assert 8 < json.loads(box.belay("list", "ck", "--json").stdout)["generations"][-1]["new_bytes"] / MIB < 12
    comes_back_whole(box, 2)
    comes_back_whole(box, 2, "--before", 2)


def test_pruning_keeps_what_is_needed_and_the_store_stays_bounded(box):
    job = start(box, 1, 40, "random", options=["--keep", 2])
    for number in range(25):
        save(box)
        box.belay("verify", "ck")
        packs = list(box.work.glob("ck/packs/*"))
        assert len(packs) <= 17 and sum(path.stat().st_size for path in packs) < 3 * 44 * MIB
        change(box, job, number)
    box.kill_ranks(job)
    assert not (box.work / "ck/packs/000001-0.pack").exists()
    for generation in box.generations():
        comes_back_whole(box, 1, "--generation", generation)


def test_next_checkpoint_does_without_a_pack_that_has_gone(box):
    job = start(box, 1, 16, "random")
    save(box)
    (box.work / "ck/packs/000001-0.pack").unlink()
    assert save(box, "--stop") > 16
    job.finish(75)
    comes_back_whole(box, 1)


def test_damage_on_one_node_makes_all_fall_back_before_any_rank_runs(box, dice):
    job = start(box, 2, 16, "random", options=box.hosts("a", "b"))
    for number in range(3):
        change(box, job, number, 2)
        box.belay("checkpoint", "job", *(["--stop"] if number == 2 else []), env=box.on_node("a"))
    job.finish(75)
    for name in ("000003-1.pack", "000002-0.pack"):
        ruin(box.work / "ck/packs" / name, dice)
    (box.work / "ck/gen-000002/launch").write_text("")
    (box.work / "change-1").unlink()
    notices = comes_back_whole(box, 2, *box.hosts("c", "d")).stderr
    assert re.findall(r"Trying checkpoint (\d)", notices) == ["2", "1"] and "pack fails its checksum" in notices


@pytest.mark.parametrize("fault", [0, errno.ENOSPC, errno.EDQUOT, errno.EIO], ids=["kill", "full", "quota", "eio"])
def test_fault_at_each_write_sync_rename_or_removal_leaves_a_whole_generation(box, fault, full):
    faults = {"LD_PRELOAD": str(program("faults.so")), "FAULT_DIRECTORY": f"{box.work}/ck", "FAULT_ERRNO": str(fault)}
    job = start(box, 1, 2, "churn", options=["--keep", 1], env=faults)
    save(box)
    for number in range(1, 100, 1 if full or fault in (0, errno.ENOSPC) else 3):
        (before,) = box.generations()[-1:]
        box.write("armed", f"{number:8}")
        request = box.spawn_belay("checkpoint", "job").finish(None)
        (box.work / "armed").unlink()
        if not (box.work / "struck").exists():
            break
        (box.work / "struck").unlink()
        if fault == 0:
            job.finish(None)
            wait_until(lambda: not box.pids_of("belay-ckptd"), "ckptd to end")
        else:
            assert request.status == 0 or os.strerror(fault) in request.stderr
        assert box.generations()[-1] >= before + (request.status == 0)
        box.belay("verify", "ck")
        if fault == 0:
            job = box.restart(env=faults)
            wait_until(lambda: any(j["ranks"][0]["state"] == "running" for j in box.jobs()), "the rank to run")
    assert 15 < number < 90
    save(box, "--stop")
    job.finish(75)
    assert len(box.generations()) == 1 and len(os.listdir(box.work / "ck")) == 4
    assert len(os.listdir(box.work / "ck/undo")) == 1
    comes_back_whole(box, 1)


@pytest.fixture
def cgroup():
    """One within this process's own, and the names of its limit and of its count of kills."""
    groups = dict(line.split(":")[1:] for line in read_proc("self", "cgroup").splitlines())
    is_old = "memory" in groups
    path = Path("/sys/fs/cgroup" + ("/memory" + groups["memory"] if is_old else groups[""])) / f"belay-{os.getpid()}"
    names = ("memory.limit_in_bytes", "memory.oom_control") if is_old else ("memory.max", "memory.events")
    try:
        path.mkdir()
    except OSError as error:
        pytest.skip(f"it cannot make a cgroup: {error}")
    try:
        if not (path / names[0]).exists():
            pytest.skip("this cgroup does not pass its memory controller on")
        yield path, *(path / name for name in names)
    finally:
        wait_until(lambda: not (path / "cgroup.procs").read_text(), "the cgroup to empty")
        path.rmdir()


@pytest.mark.parametrize("kind", ["churn", "heap"])
def test_tight_cgroup_pauses_the_job_and_kills_nothing(cgroup, box, kind):
    path, limit, events = cgroup
    limit.write_text(str(750 * MIB))
    with open(path / "cgroup.procs", "wb", buffering=0) as members:
        enter = {"preexec_fn": lambda: members.write(b"0")}
        job = start(box, 2, 300, kind, **enter)
        save(box)
        save(box)
        assert job.stderr.count("so the job pauses until a checkpoint is stored") == 1
        box.write("stop")
        assert job.finish().stdout.count("passed") == 2
        assert box.rerun(**enter).finish().stdout.count("passed") == 2
    assert "oom_kill 0" in events.read_text()


def test_rank_that_cannot_fork_writes_its_image_itself(box):
    job = start(box, 2, 32, "childless")
    save(box)
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2
    comes_back_whole(box, 2)


def test_long_work_shows_progress_on_a_terminal_and_nowhere_else(box):
    job = start(box, 1, 16, "random")
    ckptd = box.pid_of("belay-ckptd")
    terminal, its_end = pty.openpty()
    os.kill(ckptd, signal.SIGSTOP)
    shown, quiet = (box.spawn_belay("checkpoint", "job", **options) for options in ({"stderr": its_end}, {}))
    assert b"saving: " in os.read(terminal, 100)
    time.sleep(0.3)
    os.kill(ckptd, signal.SIGCONT)
    assert "committed" in shown.finish().stdout and quiet.finish().stderr == ""
    os.close(terminal)
    os.close(its_end)
    box.write("stop")
    job.finish()


def test_each_stripe_of_a_long_pack_mends_its_own_chunks(box, dice):
    job = start(box, 1, 100, "random")
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    pack = box.work / "ck/packs/000001-0.pack"
    whole = pack.read_bytes()
    damaged = bytearray(whole)
    for stripe in range(0, 96 << 20, 32 << 20):
        at = stripe + dice.randrange(1 << 20, 30 << 20)
        damaged[at:at + 200000] = dice.randbytes(200000)
    damaged[-(1 << 20)] ^= 0xFF
    pack.write_bytes(damaged)
    assert "its parity has made up for that" in comes_back_whole(box, 1).stderr
    box.belay("verify", "ck", "--repair")
    assert pack.read_bytes() == whole
