"""What the tests of recovery share."""

import os
import re
import signal

from harness import program, wait_until

CAUGHT_UP = "has caught up after"
ROLLED_BACK = "rolling the whole job back"


def start_race(box, ranks, *options, habit=None, **more):
    job = box.start(ranks, program("mpi_race"), *([habit] if habit else []), options=options, **more)
    job.wait_for_output("step 20\n", ranks)
    return job


def wait_for_notice(job, text, count=1):
    def has_come():
        ended = job.popen.poll() is not None
        found = job.stderr.count(text) >= count
        assert found or not ended, f"it ended without {text!r}: {job.stderr[-3000:]}"
        assert found or text == ROLLED_BACK or ROLLED_BACK not in job.stderr, job.stderr[-3000:]
        return found

    wait_until(has_come, f"{text!r} on stderr")


def kill_and_see_replayed(job, pid):
    before = job.stderr.count(CAUGHT_UP)
    os.kill(pid, signal.SIGKILL)
    wait_for_notice(job, CAUGHT_UP, before + 1)


def wait_for_new_steps(job):
    """Until it is further than it has ever been."""

    def furthest():
        assert job.popen.poll() is None, job.stderr[-3000:]
        return max(map(int, re.findall(r"step (\d+)\n", job.stdout)), default=0)

    before = furthest()
    wait_until(lambda: furthest() > before + 40, "new steps")


def finish_race(box, job, ranks):
    """Returns the last step."""
    wait_for_new_steps(job)
    box.write("stop")
    assert job.finish().stdout.count("passed") == ranks
    return int(re.findall(r"step (\d+)\n", job.stdout)[-1])


def assert_each_line_came_once(job, ranks, last):
    for rank in range(ranks):
        assert list(map(int, re.findall(rf"rank {rank} step (\d+)\n", job.stdout))) == list(range(20, last + 1, 20))
    assert len(job.stdout.splitlines()) == ranks * (last // 20 + 1)
