"""That `belay bench` gives every figure. None is judged here."""

import json
import os

import pytest

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the benchmark needs two cores")


def bench(box, part):
    process = box.spawn_belay("bench", "--rounds", 1, "--only", part, "--json").finish(timeout=600)
    assert "is left out" not in process.stderr
    return json.loads(process.stdout)


def are_measured(points, *columns):
    return all(point[column] > 0 for point in points if point["unit"] != "%" for column in ("belay", "ratio", *columns))


@pytest.fixture
def long_part(full):
    if not full:
        pytest.skip("it takes most of a minute, and runs with --full")


def test_messages(box):
    results = bench(box, "messages")
    points, network = results["points"], results["network"]
    assert network["driver"] == "tcp" and are_measured(network["points"], "mpirun")
    assert len(network["work"]) == 4 and all(each["belay"] >= 1 <= each["mpirun"] for each in network["work"])
    assert {"8 B latency", "8 B message rate", "1 MiB bandwidth", "16 ranks on 2 cores"} <= {p["name"] for p in points}
    assert are_measured(points, "vader", "ucx")


@pytest.mark.hungry
def test_collectives(box, long_part):
    parts = bench(box, "collectives")["collectives"]
    assert [(part["ranks"], len(part["points"])) for part in parts] == [(2, 31), (8, 20)]
    assert all(are_measured(part["points"], "vader", "ucx") for part in parts)


def test_io(box, long_part):
    parts = bench(box, "io")["io"]
    assert [(part["ranks"], len(part["points"])) for part in parts] == [(2, 8), (4, 8)]
    assert all(are_measured(part["points"], "dynamic_gen2", "vulcan", "romio", "machine") for part in parts)


@pytest.mark.hungry
def test_checkpoints(box, long_part):
    (part,) = bench(box, "checkpoints")["checkpoints"]
    assert len(part["points"]) == 15 and all(point["value"] != 0 for point in part["points"])
    assert os.listdir(box.temporary) == []


def test_recovery(box, long_part):
    points = bench(box, "recovery")["recovery"]
    assert len(points) == 6 and all(point["ratio"] > 0 for point in points)


def test_interfaces(box):
    points = bench(box, "interfaces")["interfaces"]
    assert len(points) == 10 and all(point["ratio"] > 0 for point in points)


def test_applications(box, long_part):
    points = bench(box, "applications")["applications"]
    names = ["LAMMPS", "GROMACS", "hpcc", "LAMMPS, two nodes", "GROMACS, two nodes"]
    assert [point["name"] for point in points if point["ratio"] > 0] == names


def test_files(box, long_part):
    points = bench(box, "files")["files"]
    assert len(points) == 8 and all(point["ratio"] > 0 for point in points)


def test_scale(box, long_part):
    points = bench(box, "scale")["scale"]
    assert {(256, 1), (64, 64)} < {(point["ranks"], point["nodes"]) for point in points}
    assert all(value > 0 for point in points for value in point.values())


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--only", "messages", "--against", "/bin/true"], "--against needs --only files"),
        (["--only", "io", "--sweep"], "--sweep for messages or checkpoints"),
        (["--driver", "tcp"], "need --hosts"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(box, options, cause):
    assert cause in box.spawn_belay("bench", "--rounds", 1, *options).finish(2).stderr
