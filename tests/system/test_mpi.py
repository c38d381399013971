"""Unmodified MPI programs, ours and other people's."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import program, traffic

SCENARIOS = """send_modes derived_datatypes matched_probe_and_cancel truncation_is_an_error communicators one_sided
file_io buffers_remapped forks_and_runs_commands threads freed_send_outlives_its_sender
forked_child_has_its_own_alloc_mem""".split()

MELT = Path("/usr/share/lammps/examples/melt/in.melt")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_mpi(box, scenario):
    box.write("stop")
    job = box.start(3, program("mpi_cases"), scenario, options=["--stats"]).finish()
    assert job.stdout.count("passed") == 3
    assert traffic(job.stderr)["messages"] > 0


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_dynamic_window_reaches_only_what_is_attached(box, nodes):
    scenario = "dynamic_window_reaches_only_what_is_attached"
    assert box.start(3, program("mpi_cases"), scenario, options=box.hosts(*nodes)).finish().stdout == "passed\n" * 3


def test_large_messages_take_cross_memory_attach_or_else_the_ring(box):
    command = [program("mpi_cases"), "buffers_remapped"]
    allowed = traffic(box.start(3, *command, options=["--stats"]).finish().stderr)
    denied = traffic(box.start(3, program("deny_attach"), "both", *command, options=["--stats"]).finish().stderr)
    total = 3 * 30 * (2 << 20)
    assert (denied["attach_bytes"], denied["stream_bytes"]) == (0, total)
    assert allowed["attach_bytes"] + allowed["stream_bytes"] == total
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    assert allowed["attach_bytes"] > 0 or int(yama.read_text()) > 1


def test_sixteen_ranks_give_mpiruns_result(box):
    ours = box.start(16, program("mpi_churn"), 5).finish().stdout
    assert ours == box.mpirun(16, program("mpi_churn"), 5).finish().stdout
    assert ours.count("step") == 5


def thermodynamics(text):
    return re.findall(r"^ +\d+(?: +-?[\d.]+){5} *$", text, re.MULTILINE)


def test_lammps_gives_the_known_energy(box):
    with MELT.open() as script:
        job = box.start(4, "lmp", stdin=script, options=["--stats"]).finish()
    step, _, _, _, total_energy, _ = thermodynamics(job.stdout)[-1].split()
    assert (step, total_energy) == ("250", "-2.2812174")
    assert traffic(job.stderr)["messages"] > 5000


def test_lammps_is_saved_killed_and_restarted(box):
    # It ends by reading stdin, so however slow the commit is, there is a job left to kill.
    box.write("in.melt", re.sub(r"(?m)^run.*", "run 2500\ninclude /dev/stdin", MELT.read_text()))
    unbroken = thermodynamics(box.mpirun(4, "lmp", "-in", "in.melt", "-log", "none").finish().stdout)
    assert len(unbroken) == 51

    job = box.start(4, "lmp", "-in", "in.melt", stdin=subprocess.PIPE)
    job.wait_for_output(unbroken[1])
    box.belay("checkpoint", "job")
    box.kill_ranks(job)
    rest = thermodynamics(box.restart().finish().stdout)
    before = thermodynamics(job.stdout)
    assert 0 < len(rest) < len(unbroken) <= len(before) + len(rest)
    assert before == unbroken[: len(before)] and rest == unbroken[-len(rest):]
    assert thermodynamics((box.work / "log.lammps").read_text()) == unbroken


def test_hpcc_succeeds(box):
    # Written out, since Debian's sample is among the documents that slim systems leave out.
    lines = ["", "", "HPL.out", 8, 1, 600, 1, 80, 0, 1, 2, 2, 16.0]
    lines += [1, 2, 1, 4, 1, 2, 1, 1, 1, 1, 1, 1, 2, 64, 0, 0, 1, 8]
    box.write("hpccinf.txt", "".join(f"{line}\n" for line in [*lines, "#", 0, 1200, 0, 40]))
    job = box.start(4, "hpcc", options=["--stats"]).finish(timeout=300)
    results = (box.work / "hpccoutf.txt").read_text()
    assert "Success=1" in results and "CommWorldProcs=4" in results and "HPL_N=600" in results
    assert traffic(job.stderr)["messages"] > 10000


@pytest.mark.parametrize("mode", [[], ["-a"], ["-S"], ["-z"]], ids=["plain", "preposted", "synchronous", "any-source"])
def test_netpipe_finds_every_byte_intact(box, mode):
    job = box.start(2, "NPopenmpi", "-i", "-n", 5, "-u", 8 << 20, *mode, options=["--stats"]).finish()
    assert job.stderr.count("Integrity check passed") >= 40 and "failed" not in job.stderr
    counters = traffic(job.stderr)
    assert counters["eager_bytes"] > 0 and counters["attach_bytes"] + counters["stream_bytes"] > 100 << 20
