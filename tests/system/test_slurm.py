"""The shipped batch script, under a real Slurm."""

import os
import re
import signal

import pytest
from guest import run_in_guest
from harness import PREFIX, program, read_proc, wait_until
from network import descriptors
from recovering import ROLLED_BACK
from slurm import USES_CGROUPS, Slurm
from test_rollback import signal_all

SCRIPT = PREFIX / "share/belay/job.sbatch"


@pytest.fixture(scope="module")
def running_slurm():
    if os.geteuid() != 0:
        pytest.skip("slurmd and its network namespaces need root")
    made = Slurm()
    try:
        made.start()
        yield made
    finally:
        made.close()


@pytest.fixture
def slurm(running_slurm, box):
    del box.environment["BELAY_SOCKET"]
    box.environment.update(SLURM_CONF=running_slurm.environment["SLURM_CONF"], PATH=f"{PREFIX}/bin:/usr/bin:/bin")
    yield running_slurm
    running_slurm.clear()


class Batch:
    def __init__(self, box, slurm, *words, **environment):
        self.box, self.slurm = box, slurm
        submitted = box.spawn(*slurm.as_user(), "sbatch", "--parsable", *words, user=0, env=environment).finish()
        self.id = submitted.stdout.strip()

    @property
    def output(self):
        path = self.box.work / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def wait_for(self, text, count=1):
        wait_until(lambda: self.output.count(text) >= count, f"{text!r}; there is {self.output[-2000:]!r}")

    def wait_for_state(self, state):
        wait_until(lambda: self.slurm.show(self.id)["JobState"] == state, f"the job to be {state}")

    def finish_as_if_unbroken(self, ranks):
        """mpi_race has been stopped at a checkpoint, so no line comes twice."""
        self.box.write("stop")
        self.wait_for_state("COMPLETED")
        last = int(re.findall(r"step (\d+)\n", self.output)[-1])
        for rank in range(ranks):
            assert re.findall(rf"rank {rank} step (\d+)\n", self.output) == [str(n) for n in range(20, last + 1, 20)]
        assert self.output.count("passed") == ranks and ROLLED_BACK not in self.output


def race(box, slurm, *options, **environment):
    job = Batch(box, slurm, "--nodes=2", "--ntasks=3", *options, SCRIPT, program("mpi_race"), "rest", **environment)
    job.wait_for("step 40\n", 3)
    assert ROLLED_BACK not in job.output
    for pid in box.pids_of("mpi_race") + box.pids_of("belayd") if USES_CGROUPS else []:
        assert f"/job_{job.id}/step_" in read_proc(pid, "cgroup")
    return job


def test_hosts_counts_and_cpus_come_from_the_allocation(box, slurm):
    report = "echo $BELAY_RANK $SLURMD_NODENAME $(nproc) $BELAY_SOCKET"
    for options, expected in [
        (["--ntasks=3", "--nodes=2"], ["0 n1 2", "1 n1 2", "2 n2 1"]),
        (["--ntasks=2", "--cpus-per-task=2"], ["0 n1 2", "1 n2 2"]),
        (["--ntasks=1"], ["0 n1 1"]),
    ]:
        job = Batch(box, slurm, *options, "--wrap", f"unset OMP_NUM_THREADS; belay run --bind-to none sh -c '{report}'")
        job.wait_for_state("COMPLETED")
        lines = sorted(line.rsplit(" ", 1) for line in job.output.splitlines() if not line.startswith("belay:"))
        assert [line[0] for line in lines] == expected
        assert all(line[1].startswith(f"@belay/{box.uid}/slurm-{job.id}-") for line in lines)


def test_sruns_command_line_is_read(box, slurm):
    report = "sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURMD_NODENAME $(nproc) $A'"
    lines = {
        "-n2 -l --mpi=pmix --cpu-bind=cores": ["0: 0 0 n1 1", "1: 1 0 n2 1"],
        "-N 1 --ntasks 2 --cpu-bind none --export=ALL,A=7": ["0 0 n1 2 7", "1 1 n1 2 7"],
        "-w n[2] --ntasks-per-node=1 -c 2": ["0 0 n2 2"],
    }
    script = "".join(f"belay run srun {line} {report} | sort; " for line in lines)
    job = Batch(box, slurm, "--ntasks=4", "--nodes=2", "--wrap", f"unset OMP_NUM_THREADS; {script}")
    job.wait_for_state("COMPLETED")
    assert [line for line in job.output.splitlines() if not line.startswith("belay:")] == sum(lines.values(), [])
    assert "ignoring --mpi pmix" in job.output


def test_job_stops_before_its_time_limit_and_requeues_itself(box, slurm):
    job = race(box, slurm, "--time=1", BELAY_MARGIN="55s")
    job.wait_for("its time limit is near")
    wait_until(lambda: slurm.show(job.id)["Restarts"] == "1", "the requeue")
    job.finish_as_if_unbroken(3)


def test_task_of_an_array_requeues_itself_alone(box, slurm):
    """The last task has the array's own number. The first has a smaller margin, and must be left to run."""
    margin = "export BELAY_MARGIN=$((1 + 54 * SLURM_ARRAY_TASK_ID))s"
    options = ["--array=0-1", "--ntasks=1", "--time=1", "--output=slurm-%A.out", "--open-mode=append", "--requeue"]
    command = f"{margin}; exec bash {SCRIPT} {program('puppet')} 'wait stop'"
    job = Batch(box, slurm, *options, "--wrap", command, SQUEUE_STATES="PENDING")
    job.wait_for("its time limit is near")
    wait_until(lambda: slurm.show(f"{job.id}_1")["Restarts"] == "1", "the requeue")
    assert [slurm.show(f"{job.id}_0")[key] for key in ("JobState", "Restarts")] == ["RUNNING", "0"]


def test_users_settings_for_srun_do_not_confine_the_ranks(box, slurm):
    settings = "unset OMP_NUM_THREADS; export SLURM_CPU_BIND=map_cpu:0 SRUN_CPUS_PER_TASK=1 SLURM_LABELIO=1"
    job = Batch(box, slurm, "--ntasks=2", "--nodes=1", "--wrap", f"{settings}; belay run --bind-to none nproc")
    job.wait_for_state("COMPLETED")
    assert job.output.split() == ["2", "2"]


def test_margin_comes_from_a_measured_checkpoint(box, slurm, full):
    if not full:
        pytest.skip("it waits out half of Slurm's shortest time limit, and runs with --full")
    job = race(box, slurm, "--time=1")
    job.wait_for("the job was stopped. Checkpoint 2 is in")
    job.finish_as_if_unbroken(3)


@pytest.mark.parametrize("partition", ["usual", "graceful"])
@pytest.mark.sampled
def test_preempted_job_is_saved_and_requeued(box, slurm, partition):
    """With a grace time Slurm signals the steps alone; with none, all processes at once."""
    job = race(box, slurm, f"--partition={partition}")
    urgent = Batch(box, slurm, "--partition=urgent", "--ntasks=4", "--wrap", "true")
    urgent.wait_for_state("COMPLETED")
    assert "signal 15 (Terminated); saving it" in job.output and "the job was stopped. Checkpoint 1" in job.output
    job.finish_as_if_unbroken(3)
    assert slurm.show(job.id)["Restarts"] == "1"


def test_cancelled_job_is_saved_and_not_requeued(box, slurm):
    job = race(box, slurm)
    slurm.ask("scancel", job.id)
    job.wait_for_state("CANCELLED")
    wait_until(lambda: not box.processes(), "the script to end")
    assert "the job was stopped. Checkpoint 1" in job.output
    assert (slurm.show(job.id)["JobState"], slurm.show(job.id)["Restarts"]) == ("CANCELLED", "0")


def test_losing_one_node_does_not_end_the_rest(box, slurm):
    timeout = "30s" if USES_CGROUPS else "2s"  # the guest can stall for longer
    command = f"belay run --recovery restart --node-timeout {timeout} {program('mpi_race')} rest"
    job = Batch(box, slurm, "--nodes=2", "--ntasks=3", "--wrap", command)
    job.wait_for("step 40\n", 3)
    (victim,) = [pid for pid in box.pids_of("belay-ckptd") if "SLURMD_NODENAME=n2\0" in read_proc(pid, "environ")]
    os.kill(victim, signal.SIGKILL)
    job.wait_for("going on without n2")
    box.write("stop")
    job.wait_for_state("COMPLETED")
    assert ROLLED_BACK in job.output and job.output.count("passed") == 3


def test_srun_outlives_a_sigterm_to_every_process(box, slurm):
    """As Slurm sends it where it tracks processes by cgroup."""
    job = race(box, slurm, "--no-requeue")
    ours = {"belay", "srun", "belay-ckptd", "belayd", "mpi_race"}
    signal_all([pid for pid, name in box.processes().items() if name in ours], signal.SIGTERM)
    job.wait_for_state("FAILED")
    assert "the job was stopped. Checkpoint 1" in job.output


def test_one_srun_starts_all_nodes_and_they_call_back_within_its_ports(box, slurm):
    job = race(box, slurm)
    assert slurm.ask("squeue", "--steps", "--noheader", "--format=%j %N").splitlines().count("belay n[1-2]") == 1
    (belay,) = box.pids_of("belay")
    rows = [line.split() for line in read_proc(belay, "net/tcp6").splitlines()[1:]]
    ports = [int(row[1][-4:], 16) for row in rows if f"socket:[{row[9]}]" in descriptors(belay).values()]
    assert len(ports) == 2 and all(60001 <= port <= 60100 for port in ports)
    job.finish_as_if_unbroken(3)


def test_heterogeneous_job_runs_on_all_its_parts_and_requeues_itself(box, slurm):
    parts = ["--nodelist=n1", "--ntasks=2", "--time=5", ":", "--nodelist=n2", "--ntasks=1", "--time=1"]
    job = Batch(box, slurm, *parts, SCRIPT, program("mpi_race"), "rest", BELAY_MARGIN="55s")
    job.wait_for("step 40\n", 3)
    job.wait_for("its time limit is near")
    wait_until(lambda: slurm.show(job.id)["Restarts"] == "1", "the requeue")
    # Only the backfill scheduler starts such a job, and that one looks only when something has changed.
    change = ["scontrol", "update", f"JobId={job.id}", "Comment=look"]
    wait_until(lambda: slurm.ask(*change, check=False) == "" and "resumes from" in job.output, "the second start")
    job.finish_as_if_unbroken(3)


def test_jobs_are_saved_where_slurm_confines_and_signals_by_cgroup_v2(tmp_path, full):
    if not full:
        pytest.skip("it boots the guest again, and runs with --full")
    chosen = "graceful or cancelled or losing_one_node"
    report = run_in_guest(tmp_path, __file__, "--full", "-k", chosen, BELAY_TEST_CGROUPS=1)
    assert "3 passed, 0 failed, 0 skipped" in report, report[-20000:]


def test_job_moves_to_a_spare_of_the_allocation(box, slurm):
    run = f"belay run -n 2 --dir ck --spare n2 {program('mpi_race')} rest"
    job = Batch(box, slurm, "--nodes=2", "--ntasks=2", "--wrap", run)
    job.wait_for("step 40\n", 2)
    assert "has moved 2 ranks from n1 to n2" in box.belay("migrate", "ck", "--from", "n1").stdout
    job.wait_for("step", job.output.count("step") + 4)
    job.finish_as_if_unbroken(2)
