"""`belay run` in mpirun's place: stdio, signals, statuses, binding and the command line."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest
from harness import BELAY, PREFIX, SOURCE, program, read_proc, wait_until


def test_stdin_goes_to_rank_0_and_output_keeps_its_stream_and_bytes(box, dice):
    data = dice.randbytes(3 << 20)
    script = 'cat; echo "rank $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE" >&2'
    job = box.start(2, "sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert job.popen.communicate(data, timeout=120)[0] == data
    assert sorted(job.finish().stderr.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]


def test_whole_lines_from_different_ranks_all_arrive(box):
    job = box.start(4, "sh", "-c", "seq -f $BELAY_RANK-%g 2000").finish()
    assert sorted(job.stdout.split()) == sorted(f"{rank}-{i}" for rank in range(4) for i in range(1, 2001))


def test_prompt_without_a_newline_is_shown(box):
    job = box.start(1, "sh", "-c", "printf 'name? '; read name; echo hello $name", stdin=subprocess.PIPE)
    job.wait_for_output("name? ")
    job.popen.communicate(b"you\n")
    assert job.finish().stdout == "name? hello you\n"


@pytest.mark.parametrize(
    "scenario, status, message",
    [
        ("aborts", 42, r"rank 1 aborted the job with error code 42"),
        ("crashes", 139, r"rank 2 \(pid \d+\) was killed by signal 11 \(Segmentation fault\)"),
        ("exits_early", 1, r"rank 1 \(pid \d+\) exited without calling MPI_Finalize"),
    ],
)
def test_failing_rank_ends_the_job_and_is_named(box, scenario, status, message):
    assert re.search(message, box.start(3, program("mpi_cases"), scenario).finish(status).stderr)


def test_status_after_finalize_is_the_jobs_and_the_others_finish(box):
    assert box.start(3, program("mpi_cases"), "fails_after_finalize").finish(9).stdout == "wrote results\n" * 3


def test_rank_that_never_joins_does_not_hang_the_others(box):
    job = box.start(2, "sh", "-c", f"test $BELAY_RANK = 0 || exec {program('mpi_cases')} waits")
    assert "rank 0 exited without calling MPI_Init" in job.finish(1).stderr


def test_ctrl_c_on_a_terminal_ends_the_job(box):
    controller, terminal = pty.openpty()
    job = box.spawn("setsid", "--ctty", BELAY, "run", "-n", 3, program("mpi_cases"), "waits", stdin=terminal)
    job.wait_for_output("ready", 3)
    os.write(controller, b"\x03")
    assert "ended by signal 2" in job.finish(130).stderr
    os.close(controller)
    os.close(terminal)


def test_ranks_that_ignore_the_signal_are_killed(box):
    job = box.start(2, "sh", "-c", "trap '' TERM; echo ready; sleep 1000")
    job.wait_for_output("ready", 2)
    job.popen.terminate()
    job.finish(143)


def test_signal_gets_through_while_nobody_reads_the_output(box):
    job = box.start(2, "yes", stdout=subprocess.PIPE)
    job.popen.stdout.read(1)
    job.popen.send_signal(signal.SIGINT)
    job.finish(130)


COUNT = "from mpi4py import MPI; print(*range(2_000_000), sep=chr(10))"


def test_job_is_saved_while_nobody_reads_its_output_and_none_of_that_is_lost(box):
    job = box.start(1, "python3", "-c", COUNT, stdout=subprocess.PIPE)
    first = job.popen.stdout.read(1)
    for _ in range(3):
        box.belay("checkpoint", "job")
    assert first + job.popen.stdout.read() == subprocess.check_output(["seq", "0", "1999999"])
    job.finish()


def test_job_is_saved_while_squeue_does_not_answer(box):
    script = "#!/bin/sh\ntouch asked; until test -e stop; do sleep 0.01; done; echo '<7>59:00'\n"
    box.write("squeue", script).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a,b", "PATH": f"{box.work}:/usr/bin:/bin"}
    job = box.start(2, program("mpi_cases"), "waits", options=box.hosts("a", "b"), env=slurm)
    wait_until((box.work / "asked").exists, "the question")
    job.wait_for_output("ready", 2)
    box.belay("checkpoint", "ck")
    box.write("stop")
    job.finish()


def test_closed_output_ends_the_job(box):
    job = box.start(2, "yes", stdout=subprocess.PIPE)
    job.popen.stdout.close()
    job.finish(141)


def test_user_signal_reaches_the_ranks(box):
    job = box.start(2, "sh", "-c", "trap 'echo caught; exit' USR2; echo ready; while :; do sleep 1 & wait; done")
    job.wait_for_output("ready", 2)
    job.popen.send_signal(signal.SIGUSR2)
    assert job.finish(None).stdout.count("caught") >= 1


def test_program_that_cannot_be_run_is_named(box):
    assert "cannot run no-such-program: No such file" in box.start(2, "no-such-program").finish(127).stderr
    box.write("text")
    assert "cannot run ./text: Permission denied" in box.start(2, "./text").finish(126).stderr


def test_other_mpi_is_refused_by_name(box):
    refusal = box.start(2, "true", options=["-x", f"LD_PRELOAD={program('other_mpi.so')}"]).finish(125).stderr
    assert refusal.startswith('belay: the program uses "MPICH Version: 3.3.2, Device: ch3:nemesis"; Belay serves ')


def test_mpich_whose_start_cannot_be_seen_is_refused(box):
    script = "import ctypes; ctypes.CDLL('libmpich.so.12').MPI_Init(None, None)"
    assert "uses MPICH" in box.start(2, "python3", "-c", script).finish(125).stderr


def test_conflicting_options_are_overridden_with_a_notice(box):
    (box.root / ".openmpi").mkdir()
    (box.root / ".openmpi/mca-params.conf").write_bytes(b"# mine\r\n\r\n  osc=rdma\r\n")
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
    job = box.start(3, program("mpi_cases"), "one_sided", env=env).finish()
    notices = [line for line in job.stderr.splitlines() if line.startswith("belay:")]
    assert len(notices) == 2 and "osc=rdma" in notices[0] and 'OMPI_MCA_pml=ob1 with "belay"' in notices[1]


@pytest.mark.parametrize("ranks", [1, 2, 3, 16])
def test_ranks_are_bound_as_mpirun_binds_them(box, ranks):
    command = ["sh", "-c", "echo $OMPI_COMM_WORLD_RANK $(grep Cpus_allowed_list /proc/self/status)"]
    ours = box.start(ranks, *command).finish().stdout
    assert sorted(ours.splitlines()) == sorted(box.mpirun(ranks, *command).finish().stdout.splitlines())


def test_run_that_never_checkpoints_leaves_no_file(box):
    box.belay("run", "-np", 3, program("mpi_cases"), "communicators")
    assert os.listdir(box.work) == os.listdir(box.temporary) == []


def test_status_and_dump_show_the_job(box):
    assert box.belay("status").stdout == "no job is running\n"
    job = box.start(3, program("mpi_cases"), "waits")
    job.wait_for_output("ready", 3)
    (described,) = json.loads(box.belay("status", "ck", "--json").stdout)["jobs"]
    assert [(rank["rank"], rank["node"]) for rank in described["ranks"]] == [(i, os.uname().nodename) for i in range(3)]
    for rank in described["ranks"]:
        assert f"BELAY_RANK={rank['rank']}\0" in read_proc(rank["pid"], "environ")
        assert rank["counters"]["messages"] > 0 and str(rank["pid"]) in box.belay("status").stdout
    posted = "waits to receive from rank 0, tag 0:42, 4 bytes"
    wait_until(lambda: posted in box.belay("dump", "job").stdout, "the receive")
    assert "unmatched message from rank 0, tag 0:43, 12 bytes" in box.belay("dump", "job").stdout
    for command in ("status", "checkpoint", "dump"):
        assert 'no running job has the name or directory "other"' in box.belay(command, "other", status=1).stderr
    box.write("stop")
    job.finish()


def test_names_and_arguments_stay_text(box):
    name = "a \"b\" $(c) %s é\\"
    job = box.spawn(BELAY, "run", "-n", 2, "--name", name, program("mpi_cases"), "waits", b"\xff\x1b[2J", "")
    job.wait_for_output("ready", 2)
    assert box.jobs()[0]["name"] == name
    box.belay("checkpoint", name, "--stop")
    listing = box.belay("list", f"{name}.belay").stdout
    assert name in listing and r"\xff\x1b[2J" in listing
    box.write("stop")
    box.belay("restart", f"{name}.belay/")


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["frobnicate"], 'no command "frobnicate"'),
        (["run"], "needs a program"),
        (["run", "-n", "0", "true"], "-n must be a number from 1 to 131072"),
        (["run", "-n", "four", "true"], 'and is "four"'),
        (["run", "--name", "a/b", "true"], "no slash"),
        (["run", "--every", "soon", "true"], "--every must be a time"),
        (["run", "--bind-to", "moon", "true"], "must be one of none, hwthread, core"),
        (["run", "--colour", "true"], "no option --colour"),
        (["run", "--dir"], "--dir needs a value"),
        (["checkpoint"], "needs a job"),
        (["restart", "a", "b"], 'unexpected argument "b"'),
    ],
)
def test_bad_command_line_names_the_mistake(box, arguments, complaint):
    assert complaint in box.belay(*arguments, status=2).stderr


def test_every_command_has_help_with_an_example(box):
    commands = re.findall(r"^  (\w+)", box.belay("--help").stdout, re.MULTILINE)
    assert {"run", "checkpoint", "restart", "status", "doctor"} < set(commands)
    for command in commands:
        assert re.search(f"Example: .*belay {command}", box.belay(command, "--help").stdout)


def test_tree_works_after_a_move_and_builds_the_manuals_example(box):
    moved = box.root / "moved here"
    shutil.copytree(PREFIX, moved, symlinks=True, ignore=shutil.ignore_patterns("programs", "unit"))
    job = box.spawn(moved / "bin/belay", "run", "-n", 2, "--dir", "ck", program("mpi_cases"), "waits")
    job.wait_for_output("ready", 2)
    assert str(PREFIX / "lib") not in read_proc(box.rank_pids()[0], "maps")
    box.spawn(moved / "bin/belay", "checkpoint", "ck", "--stop").finish()
    box.write("stop")
    box.spawn(moved / "bin/belay", "restart", "ck").finish()

    box.write("ring.c", re.search(r"```c\n(.*?)```", (SOURCE / "docs/api.md").read_text(), re.DOTALL)[1])
    build = "cc -std=c11 -pedantic -Wall -Wextra -Werror ring.c $(pkg-config --cflags --libs belay) -o ring"
    box.spawn("sh", "-c", build, env={"PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}).finish()
    assert "rank 0 heard from rank 2" in box.belay("run", "-n", 3, "./ring").stdout
