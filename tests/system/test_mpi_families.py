"""Open MPI 5 with Belay's components, either series without them, and what MPICH and its relatives get."""

import re
import shutil
import time

import pytest
from harness import PREFIX, program, read_proc, traffic, wait_until
from mpis import RELATIVES, built_for, own_launcher
from network import assert_windows_as_unbroken
from test_collectives import MPI_SCENARIOS, TIMERS, calls, passes, seed
from test_io import COUNTS, counts
from test_mpi import SCENARIOS

# The others are about reductions that do not block, or about what Open MPI lets pass.
BLOCKING_SCENARIOS = ["derived_types", "user_operation_on_a_type_with_gaps", "communicators_come_and_go"]
FILE_SCENARIOS = ["random_types", "every_form_moves_the_pointer"]


def assert_windows_survive_a_move(box, mpi, belay=PREFIX / "bin/belay"):
    jobs = [box.spawn(belay, "run", "-n", 3, "--name", "job", "--dir", "ck", built_for(mpi, "mpi_windows"))]
    jobs[0].wait_for_more("step")
    maps = read_proc(box.rank_pids()[0], "maps")
    box.belay("checkpoint", "job", "--stop")
    jobs[0].finish(75)
    jobs.append(box.spawn(belay, "restart", "ck", *box.hosts("a", "b")))
    jobs[1].wait_for_more("step")
    box.write("stop")
    jobs[1].finish()
    box.assert_no_litter()
    (box.work / "stop").unlink()
    assert_windows_as_unbroken(box, 3, [job.stdout for job in jobs])
    return maps


@pytest.mark.parametrize("mpi", RELATIVES)
@pytest.mark.sampled
def test_scenarios_pass(box, mpi, full):
    box.write("stop")
    for scenario in SCENARIOS if full else ["send_modes", "derived_datatypes", "matched_probe_and_cancel", "threads"]:
        if scenario != "truncation_is_an_error":  # MPI_Waitall waits on after an error; the suite tests truncation
            job = box.start(3, built_for(mpi, "mpi_cases"), scenario, options=[*box.hosts("a", "b"), "--stats"])
            assert job.finish().stdout.count("passed") == 3 and traffic(job.stderr)["messages"] > 0


@pytest.mark.parametrize("mpi", RELATIVES)
@pytest.mark.sampled
def test_windows_survive_a_move(box, mpi):
    assert ("libbelay-ucp.so" in assert_windows_survive_a_move(box, mpi)) == (mpi == "debian-mpich")


def test_later_mpich_that_has_only_ucx_is_served_too(box):
    for scenario in ("send_modes", "derived_datatypes", "one_sided"):
        passes(box, 3, "ab", "env", "MPIR_CVAR_CH4_NETMOD=ucx", built_for("mpich5", "mpi_cases"), scenario)


@pytest.mark.parametrize("mpi", ["openmpi4", "openmpi5"])
def test_open_mpi_that_no_component_fits_goes_through_the_provider(box, mpi):
    """The other series' components stand in for those of a build whose structures differ."""
    tree = box.root / "tree"
    for part in ("bin", "lib"):
        shutil.copytree(PREFIX / part, tree / part, symlinks=True)
    components = tree / "lib/belay/openmpi"
    components.rename(tree / "aside")
    components.with_name("openmpi5").rename(components)
    (tree / "aside").rename(components.with_name("openmpi5"))
    maps = assert_windows_survive_a_move(box, mpi, tree / "bin/belay")
    assert "libbelay-fi.so" in maps and "mca_osc_belay" not in maps


@pytest.mark.parametrize("scenario", MPI_SCENARIOS)
def test_open_mpi_5_has_belays_collectives(box, scenario):
    job = passes(box, 4, "ab", built_for("openmpi5", "mpi_collectives"), scenario, env=TIMERS)
    assert scenario != "derived_types" or calls(job.stderr, "allgatherv", rank=1) == 1


@pytest.mark.parametrize("scenario",
                         [*FILE_SCENARIOS, "read_past_the_end_has_a_true_count", "external32_and_atomic_mode"])
def test_open_mpi_5_has_belays_collective_io(box, dice, scenario):
    job = passes(box, 3, "ab", built_for("openmpi5", "mpi_io"), scenario, seed(dice), env=COUNTS)
    assert sum(counts(job, "aggregated")) > 0


@pytest.mark.parametrize("mpi", ["mpich5", "intel", "debian-mpich"])
@pytest.mark.sampled
def test_mpich_has_belays_collectives_and_collective_io(box, dice, mpi):
    for scenario in BLOCKING_SCENARIOS:
        passes(box, 4, "ab", built_for(mpi, "mpi_collectives"), scenario)
    for scenario in FILE_SCENARIOS:
        passes(box, 3, "ab", built_for(mpi, "mpi_io"), scenario, seed(dice))


def test_full_disk_is_named_once_under_mpich(box):
    job = box.start(4, built_for("mpich5", "mpi_io"), "full_disk_is_everyones_error").finish(None)
    assert job.stderr.count('belay: rank 0: cannot write "full": No space left on device\n') == 1


@pytest.mark.parametrize("ranks, nodes", [(3, "a"), (4, "ab")])
@pytest.mark.sampled
def test_whole_buffers_end_as_under_open_mpis_own_collectives(box, ranks, nodes):
    def digests():
        lines = [(rank, line) for rank in range(ranks) for line in (box.work / f"buffers.{rank}").open()]
        return {(rank, line.split(":")[0]): line.split(":")[1] for rank, line in lines if " blocking " in line}

    box.spawn(*own_launcher("openmpi4", ranks), program("mpi_buffers")).finish()
    theirs = digests()
    box.start(ranks, built_for("mpich5", "mpi_buffers"), options=box.hosts(*nodes)).finish()
    ours = digests()
    assert len(ours) == len(theirs) >= 200 * ranks and [key for key in ours if ours[key] != theirs[key]] == []


@pytest.mark.parametrize("mpi", ["openmpi5", "mpich5", "intel", "debian-mpich"])
def test_ranks_that_wait_sleep(box, mpi):
    """Rank 1 is in a receive, and rank 2 in a barrier."""

    def ticks(pid):
        return sum(map(int, read_proc(pid, "stat").rpartition(")")[2].split()[11:13]))

    def is_asleep(pid):
        return read_proc(pid, "stat").rpartition(")")[2].split()[0] == "S"

    job = box.start(3, built_for(mpi, "mpi_cases"), "waits")
    job.wait_for_output("ready", 3)
    for pid in box.rank_pids()[1:]:
        looks = 0
        for _ in range(4000):
            looks = looks + 1 if is_asleep(pid) else 0
            if looks == 20:
                break
            time.sleep(0.002)
        assert looks == 20, f"it has used {ticks(pid)} ticks"
    assert re.search(r"barrier on group", box.belay("dump", "job").stdout)
    box.write("stop")
    job.finish()


def test_mpich_can_keep_its_own_collectives(box):
    job = box.start(3, built_for("mpich5", "mpi_cases"), "waits", env={"BELAY_COLLECTIVES": "MPI"})
    job.wait_for_output("ready", 3)
    assert "libbelay-mpich.so" not in read_proc(box.rank_pids()[0], "maps")
    box.write("stop")
    job.finish()


def test_profiling_library_sees_the_calls_that_belay_serves(box):
    tool = 'int PMPI_Barrier(int), puts(const char *); int MPI_Barrier(int c) { puts("seen"); return PMPI_Barrier(c); }'
    box.write("tool.c", tool)
    box.spawn("cc", "-shared", "-fPIC", "tool.c", "-o", "tool.so").finish()
    job = box.start(3, built_for("mpich5", "mpi_cases"), "waits", options=["-x", f"LD_PRELOAD={box.work}/tool.so"])
    job.wait_for_output("ready", 3)
    wait_until(lambda: "barrier on group" in box.belay("dump", "job").stdout, "a rank to wait in Belay's barrier")
    box.write("stop")
    assert job.finish().stdout.count("seen") >= 6
