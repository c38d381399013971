"""The checkpoint directory: damage, generations and sharing."""

import json
import stat

import pytest
from harness import program


@pytest.fixture
def saved(box):
    """A stopped job with two generations."""
    job = box.start(2, program("mpi_churn"))
    job.wait_for_output("step")
    box.belay("checkpoint", "job")
    job.wait_for_more("step")
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    box.write("stop")
    box.last_step = int(job.stdout.split()[-2])
    return box


def flip_a_bit(path, dice):
    contents = bytearray(path.read_bytes())
    contents[dice.randrange(len(contents))] ^= 1 << dice.randrange(8)
    path.write_bytes(contents)


def first_step(process):
    return int(process.stdout.split()[1])


def test_list_and_verify_describe_each_generation(saved):
    listing = json.loads(saved.belay("list", "ck", "--json").stdout)["generations"]
    assert [(entry["generation"], entry["name"], entry["ranks"]) for entry in listing] == [(1, "job", 2), (2, "job", 2)]
    files = list(saved.work.glob("ck/gen-000002/*"))
    assert listing[1]["bytes"] == sum(path.stat().st_size for path in files if path.name != "manifest.json")
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in files)
    assert saved.belay("list", "ck").stdout.count("mpi_churn") == 2
    assert saved.belay("verify", "ck").stdout.count("is whole") == 2


def test_restart_goes_on_from_the_generation_that_is_asked_for(saved):
    assert first_step(saved.restart().finish()) == saved.last_step + 1
    assert first_step(saved.restart("--generation", 1).finish()) <= saved.last_step
    assert "has no checkpoint 7" in saved.restart("--generation", 7).finish(125).stderr


@pytest.mark.parametrize("name", ["rank-1.img", "launch"])
def test_restart_skips_corrupt_generation(saved, dice, name):
    flip_a_bit(saved.work / "ck/gen-000002" / name, dice)
    assert f"gen-000002/{name} fails its checksum" in saved.belay("verify", "ck", status=1).stderr
    saved.belay("verify", "ck", "--generation", 1)
    assert "fails its checksum" in saved.restart("--generation", 2).finish(125).stderr
    fallen_back = saved.restart().finish()
    assert "Trying checkpoint 1" in fallen_back.stderr and first_step(fallen_back) <= saved.last_step


def test_each_kind_of_damage_is_named(saved):
    generation = saved.work / "ck/gen-000002"
    manifest = (generation / "manifest.json").read_text()
    for damaged, complaint in [
        (manifest.replace('"epoch": 1', '"epoch": 2'), "the manifest fails its checksum"),
        (manifest[:50], "the manifest is not JSON"),
        (manifest.replace('"version": 1', '"version": 9'), "format version 9, and this Belay reads version 1"),
    ]:
        (generation / "manifest.json").write_text(damaged)
        assert complaint in saved.belay("verify", "ck", status=1).stderr
    assert "Trying" not in saved.restart().finish(125).stderr, "a newer format is not damage"
    (generation / "manifest.json").write_text(manifest.replace("\n", "\r\n"))
    saved.belay("verify", "ck")
    (generation / "rank-0.img").write_bytes(b"short")
    assert "rank-0.img has 5 bytes" in saved.belay("verify", "ck", status=1).stderr
    (generation / "rank-0.img").unlink()
    assert "rank-0.img: No such file" in saved.belay("verify", "ck", status=1).stderr


def test_generation_without_a_manifest_does_not_exist(saved):
    (saved.work / "ck/gen-000002/manifest.json").unlink()
    assert saved.generations() == [1]
    saved.restart().finish()
    assert not (saved.work / "ck/gen-000002").exists()


def test_new_job_does_not_take_over_anothers_checkpoints(saved):
    assert "holds another run's checkpoints" in saved.start(1, "true").finish(125).stderr
    assert saved.generations() == [1, 2]


def test_running_job_keeps_its_directory_and_its_name(saved):
    (saved.work / "stop").unlink()
    job = saved.restart()
    job.wait_for_output("step")
    assert "a running job is using" in saved.restart().finish(125).stderr
    assert '"job" is running already' in saved.belay("run", "--name", "job", "true", status=125).stderr
    saved.write("stop")
    job.finish()


def test_empty_and_missing_directories_are_named(box):
    assert "ck: No such file" in box.restart().finish(125).stderr
    assert "ck: No such file" in box.belay("list", "ck", status=1).stderr
    (box.work / "ck").mkdir()
    assert "holds no checkpoint" in box.restart().finish(125).stderr
    assert "holds no checkpoint" in box.belay("verify", "ck", status=1).stderr
    assert box.generations() == []
    assert "Permission denied" in box.belay("run", "--dir", "/usr/belay-test", "true", status=125).stderr
