"""Whole jobs of up to the most nodes, in tests/simulation. With -s, it prints what they cost and what they outlived."""

import re
import subprocess

import pytest
from harness import program


def simulate(*arguments):
    result = subprocess.run([program("simulation"), *map(str, arguments)], capture_output=True, text=True, timeout=7200)
    print(result.stdout)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr
    return result.stdout


def cost(nodes):
    """For each step: its rounds, and the bytes at `belay run`, at the busiest node and at an ordinary one."""
    steps = (line.split(":", 1) for line in simulate("cost", nodes).splitlines())
    return {step: [int(number) for number in re.findall(r"\d+", text)] for step, text in steps}


def test_rounds_grow_with_the_logarithm_and_no_hosts_bytes_faster_than_the_job():
    small, large = cost(1024), cost(16384)
    assert list(large) == ["start", "checkpoint", "restart", "end"]
    for step in large:
        assert large[step][0] <= 2 * small[step][0], step
        assert large[step][1] <= 16384 * 12288 and large[step][2] <= 16384 * 8192, step
    assert large["checkpoint"][3] == small["checkpoint"][3] and large["end"][3] == small["end"][3]
    assert max(large["start"][3], large["restart"][3]) < 1 << 20


@pytest.mark.parametrize(
    "nodes, fan_out, storm, faults, with_full",
    [(20, 3, 1, 500, 30000), (9, 2, 4, 500, 30000), (150, 8, 30, 500, 30000), (16384, 64, 1000, 0, 100000)],
)
def test_faults_cause_no_hang_split_brain_or_lost_generation(dice, full, nodes, fan_out, storm, faults, with_full):
    if not (faults := with_full if full else faults):
        pytest.skip("it takes minutes, and runs with --full")
    assert f"\n{faults} faults in " in simulate("faults", nodes, fan_out, faults, storm, dice.randrange(1 << 32))


def test_host_below_short_stalls_in_a_row_is_kept():
    """With this seed, two relays above a host stall for 14 s, one after the other, and its lease ends."""
    simulate("faults", 150, 8, 155, 30, 3473019256)


@pytest.mark.parametrize("seed", [2886722561, 2936809202])
def test_silent_host_is_dropped_and_not_the_one_that_reports_it(seed):
    """It is not lost for certain: the relay above both stalls as the job ends, or it comes back just in time."""
    simulate("faults", 20, 3, 10, 1, seed)


def test_job_is_rolled_back_if_a_node_ends_it_and_the_cause_never_comes():
    """With this seed, the node stalls between its two frames, and the others follow it with no failure of their own."""
    simulate("faults", 9, 2, 25, 4, 2294073950)


def test_seed_decides_everything():
    first, again, other = (simulate("faults", 20, 3, 60, 3, seed) for seed in (1, 1, 1000))
    assert first == again != other
