"""SIGTERM and SIGUSR1 stop a job at a checkpoint, and --resume carries it on."""

import os
import signal

import pytest
from harness import program, wait_until
from recovering import finish_race, start_race
from test_rollback import signal_all

# A handler that is written in Python would not run while the rank waits in MPI. This one is in C.
HANDLER_SAYS = "most recent call first"
HAS_A_HANDLER = """
import faulthandler, signal, sys, time
from mpi4py import MPI
faulthandler.register(signal.SIGTERM, sys.stdout, chain=True)
while True:
    print("step", MPI.COMM_WORLD.allreduce(1), flush=True)
    time.sleep(0.01)
"""


def resume(box, *arguments, ranks=2, **more):
    return box.start(ranks, program("mpi_race"), *arguments, options=["--resume"], **more)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_one_command_line_starts_carries_on_and_finds_it_finished(box, number):
    outputs = []
    for _ in range(2):
        job = resume(box, "rest")
        job.wait_for_output("step", 4)
        job.popen.send_signal(number)
        outputs.append(job.finish(75).stdout)
    job = resume(box, "rest")
    last = finish_race(box, job, 2)
    steps = [line for line in "".join([*outputs, job.stdout]).splitlines() if line.startswith("rank 0 step")]
    assert steps == [f"rank 0 step {n}" for n in range(20, last + 1, 20)]
    again = resume(box, "rest").finish()
    assert again.stdout == "" and "has finished" in again.stderr


@pytest.mark.parametrize("nodes", ["", "ab"])
def test_sigterm_to_every_process_at_once_runs_no_handler_of_the_programs(box, nodes):
    hosts = box.hosts(*nodes) if nodes else []
    job = box.start(2, "python3", "-c", HAS_A_HANDLER, options=hosts)
    for _ in range(2):
        job.wait_for_output("step", 4)
        signal_all(box.processes(), signal.SIGTERM)
        assert HANDLER_SAYS not in job.finish(75).stdout
        job = box.restart(*hosts)
    job.wait_for_output("step", 4)
    os.kill(box.rank_pids()[0], signal.SIGKILL)
    assert HANDLER_SAYS in job.finish(128 + signal.SIGKILL).stdout


def test_sigterm_that_is_still_pending_is_not_saved(box):
    blocks = "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])"
    job = box.start(1, "python3", "-c", blocks + HAS_A_HANDLER.replace('"step"', '"step", len(signal.sigpending())'))
    job.wait_for_output("step 0")
    os.kill(box.rank_pids()[0], signal.SIGTERM)
    job.wait_for_output("step 1")
    job.popen.terminate()
    job.finish(75)
    job = box.restart()
    job.wait_for_output("step", 3)
    job.popen.terminate()
    assert job.finish(75).stdout.splitlines()[-1] == "step 0 1"


def test_sigterm_to_one_rank_stops_the_job(box):
    job = start_race(box, 2)
    os.kill(box.rank_pids()[1], signal.SIGTERM)
    job.finish(75)
    assert box.generations() == [1]


def test_rank_that_sends_itself_sigterm_dies_of_it(box):
    assert "killed by signal 15" in box.start(1, "sh", "-c", "kill -TERM $$; sleep 9").finish(143).stderr


def test_job_that_cannot_be_saved_ends_as_the_signal_asks(box):
    job = box.start(2, "python3", "-c", "import socket; s = socket.socket()" + HAS_A_HANDLER)
    job.wait_for_output("step", 4)
    job.popen.terminate()
    job.finish(128 + signal.SIGTERM)
    assert "has a TCP socket open" in job.stderr and HANDLER_SAYS in job.stdout


def test_sigkill_during_the_commit_keeps_the_previous_generation(box):
    ballast = "import os; ballast = bytearray(os.urandom(1 << 20)) * 300\nfor n in range(0, 300 << 20, 4096): "
    ballast += "ballast[n : n + 4] = n.to_bytes(4, 'little')\n"
    script = HAS_A_HANDLER.replace("while", f"print('ready')\ninput()\n{ballast}while")
    job = box.start(1, "python3", "-c", script, stdin=-1)
    job.wait_for_output("ready")
    box.belay("checkpoint", "job")
    job.popen.stdin.write(b"go\n")
    job.popen.stdin.close()
    job.wait_for_output("step")
    job.popen.terminate()
    wait_until(lambda: list(box.work.glob("ck/packs/000002*")), "the commit to begin")
    signal_all([job.pid, *box.processes()], signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    assert box.generations() == [1]
    job = box.restart(stdin=box.write("go", "go\n").open())
    job.wait_for_output("step")
    job.popen.send_signal(signal.SIGINT)
    job.finish(128 + signal.SIGINT)


def test_changed_arguments_and_a_damaged_store_are_errors(box):
    job = start_race(box, 2, habit="rest")
    box.belay("checkpoint", "job")
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    assert "give the same program, arguments and -n" in resume(box, "clock").finish(125).stderr
    assert "holds a job of 2 ranks" in resume(box, "rest", ranks=3).finish(125).stderr
    for path in box.work.glob("ck/gen-*/launch"):
        path.write_text("damaged")
    assert "checkpoint 1 cannot be used" in resume(box, "rest").finish(125).stderr
    for path in box.work.glob("ck/gen-*/manifest.json"):
        path.unlink()
    assert "their manifests are gone" in resume(box, "rest").finish(125).stderr
    assert "--resume needs --dir or --name" in box.belay("run", "--resume", "true", status=2).stderr
