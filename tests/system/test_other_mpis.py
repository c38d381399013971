"""MPICH 5 and Open MPI 5, the libfabric provider, and every MPI under its own launcher."""

import os
import re
import signal

import pytest
from harness import PREFIX, read_proc, traffic, wait_until
from mpis import ALL, NEWER, WITH_BELAY_ENV, built_for, own_launcher, prefix_of
from network import assert_windows_as_unbroken
from recovering import ROLLED_BACK, assert_each_line_came_once, finish_race, kill_and_see_replayed, wait_for_notice
from test_mpi import SCENARIOS

FABRIC_SCENARIOS = ["messages_in_pieces", "claims_in_pieces", "accesses_in_pieces", "many_in_one_buffer"]


@pytest.mark.parametrize("mpi", NEWER)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_passes_over_two_nodes(box, mpi, scenario):
    if (mpi, scenario) == ("mpich5", "truncation_is_an_error"):
        pytest.skip("MPICH's MPI_Waitall waits on after an error; its own suite tests truncation")
    box.write("stop")
    job = box.start(3, built_for(mpi, "mpi_cases"), scenario, options=[*box.hosts("a", "b"), "--stats"]).finish()
    assert job.stdout.count("passed") == 3 and traffic(job.stderr)["messages"] > 0


@pytest.mark.parametrize("mpi", NEWER)
def test_no_memory_has_had_a_name_by_which_another_job_could_open_it(box, mpi):
    job = box.start(2, built_for(mpi, "mpi_windows"))
    job.wait_for_more("step")
    assert [re.findall(r"/dev/shm/\S+", read_proc(pid, "maps")) for pid in box.rank_pids()] == [[], []]
    box.write("stop")
    job.finish()


@pytest.mark.parametrize("mpi", NEWER)
@pytest.mark.sampled
def test_windows_survive_moves_between_nodes(box, mpi):
    jobs = [box.start(4, built_for(mpi, "mpi_windows"), options=[*box.hosts("a", "b"), "--stats"])]
    for nodes in ("c", "ba"):
        jobs[-1].wait_for_more("step")
        box.belay("checkpoint", "job", "--stop")
        assert traffic(jobs[-1].finish(75).stderr)["one_sided"] > 0
        jobs.append(box.restart(*box.hosts(*nodes), "--stats"))
    jobs[-1].wait_for_more("step")
    box.write("stop")
    jobs[-1].finish()
    box.assert_no_litter()
    (box.work / "stop").unlink()
    assert_windows_as_unbroken(box, 4, [job.stdout for job in jobs])


@pytest.mark.parametrize("mpi", NEWER)
@pytest.mark.sampled
def test_ranks_are_replayed_and_rolled_back(box, mpi, dice):
    job = box.start(4, built_for(mpi, "mpi_race"), "rest", options=["--recovery", "replay", *box.hosts("a", "b")])
    job.wait_for_output("step 20\n", 4)
    for kills in range(8):
        kill_and_see_replayed(job, dice.choice(box.rank_pids()))
        job.wait_for_more("step")
        if kills % 3 == 1:
            box.belay("checkpoint", "job")
    assert_each_line_came_once(job, 4, finish_race(box, job, 4))
    (box.work / "stop").unlink()
    job = box.rerun("--recovery", "restart")
    job.wait_for_output("step")
    os.kill(box.rank_pids()[1], signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    finish_race(box, job, 4)


@pytest.mark.parametrize("mpi", NEWER)
def test_mpi_that_is_loaded_late_is_recognised(box, mpi):
    library = f"ctypes.CDLL('{prefix_of(mpi)}/lib/libmpi.so', ctypes.RTLD_GLOBAL)"
    script = f"import ctypes; {library}; mpi = ctypes.CDLL(None); mpi.MPI_Init(None, None); print(mpi.MPI_Finalize())"
    assert box.start(2, "python3", "-c", script).finish().stdout == "0\n0\n"


@pytest.mark.parametrize("mpi", ALL)
@pytest.mark.parametrize("nodes", [1, 2])
def test_own_launcher_uses_belay_as_a_transport(box, mpi, nodes):
    """With two nodes, ranks are dealt round to daemons that meet on loopback."""
    deal = 'BELAY_INTERFACE=lo BELAY_SOCKET=$BELAY_TEST-$((${PMI_RANK:-$OMPI_COMM_WORLD_RANK} % $0)) exec "$@"'
    job = box.spawn(*WITH_BELAY_ENV, *own_launcher(mpi, 4), "sh", "-c", deal, nodes, built_for(mpi, "mpi_race"))
    job.wait_for_output("step 20\n", 4)
    (seen,) = wait_until(lambda: box.jobs(env=box.on_node(0)), "the job")
    known = [rank for rank in seen["ranks"] if rank["pid"]]
    assert len(known) == 4 // nodes and all(rank["counters"]["messages"] >= 60 for rank in known)
    refusal = box.belay("checkpoint", seen["name"], env=box.on_node(0), status=1).stderr
    assert "its own launcher started it" in refusal and "start it with `belay run`" in refusal
    finish_race(box, job, 4)


@pytest.mark.parametrize("mpi", ALL)
def test_windows_work_under_its_own_launcher(box, mpi):
    job = box.spawn(*WITH_BELAY_ENV, *own_launcher(mpi, 2), built_for(mpi, "mpi_windows"), 4).finish()
    assert_windows_as_unbroken(box, 2, [job.stdout])


@pytest.mark.parametrize("scenario", FABRIC_SCENARIOS)
@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_provider_keeps_libfabrics_contract(box, scenario, nodes):
    job = box.start(2, PREFIX / "programs/fabric_calls", scenario, options=box.hosts(*nodes)).finish()
    assert job.stdout == "passed\n" * 2


def test_libfabric_lists_the_provider(box):
    path = {"FI_PROVIDER_PATH": PREFIX / "lib/belay/libfabric"}
    listed = box.spawn("fi_info", "-p", "belay", "-v", env=path).finish()
    capabilities = set(re.findall(r"FI_\w+", re.search(r"caps: \[(.*)\]", listed.stdout)[1]))
    assert {"FI_MSG", "FI_TAGGED", "FI_RMA", "FI_ATOMIC", "FI_MULTI_RECV"} <= capabilities


@pytest.mark.parametrize("scenario", ["derived_datatypes", "one_sided"])
def test_cuda_aware_open_mpi_4_works(box, scenario):
    assert box.start(3, built_for("cuda-openmpi4", "mpi_cases"), scenario).finish().stdout.count("passed") == 3


def test_mpich_keeps_to_pmi_1_in_an_allocation_that_has_pmix(box):
    settings = {"PMIX_NAMESPACE": "slurm.pmix.7.0", "PMIX_RANK": "0", "MPIR_CVAR_PMI_VERSION": "x"}
    job = box.start(3, built_for("mpich5", "mpi_cases"), "one_sided", env=settings)
    assert job.finish().stdout.count("passed") == 3
