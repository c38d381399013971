"""The checkpoint directory: damage, generations and sharing."""

import json
import os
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


def ruin(path, dice):
    contents = bytearray(path.read_bytes())
    if path.suffix == ".pack":  # past its header, and more than its parity can mend
        contents[16:] = dice.randbytes(len(contents) - 16)
    contents[dice.randrange(16, len(contents))] ^= 0xFF
    path.write_bytes(contents)


def first_step(process):
    return int(process.stdout.split()[1])


def test_list_and_verify_describe_each_generation(saved):
    listing = json.loads(saved.belay("list", "ck", "--json").stdout)["generations"]
    assert [(entry["generation"], entry["name"], entry["ranks"]) for entry in listing] == [(1, "job", 2), (2, "job", 2)]
    files = [*saved.work.glob("ck/gen-000002/*"), *saved.work.glob("ck/packs/*")]
    assert listing[1]["bytes"] == sum(path.stat().st_size for path in files if path.name != "manifest.json")
    assert listing[1]["new_bytes"] == listing[1]["bytes"] - (saved.work / "ck/packs/000001-0.pack").stat().st_size
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in files)
    assert saved.belay("list", "ck").stdout.count("mpi_churn") == 2
    assert saved.belay("verify", "ck").stdout.count("is whole") == 2


def test_restart_goes_on_from_the_generation_that_is_asked_for(saved):
    assert first_step(saved.restart().finish()) == saved.last_step + 1
    assert first_step(saved.rerun("--generation", 1).finish()) <= saved.last_step
    assert "has no checkpoint 7" in saved.rerun("--generation", 7).finish(125).stderr


@pytest.mark.parametrize("name", ["packs/000002-0.pack", "gen-000002/ranks-0-1.recipes", "gen-000002/launch"])
def test_restart_skips_corrupt_generation(saved, dice, name):
    ruin(saved.work / "ck" / name, dice)
    assert f"{name} fails its checksum" in saved.belay("verify", "ck", status=1).stderr
    saved.belay("verify", "ck", "--generation", 1)
    assert "fails its checksum" in saved.restart("--generation", 2).finish(125).stderr
    fallen_back = saved.restart().finish()
    assert f"{name} fails" in fallen_back.stderr
    assert "Trying checkpoint 1" in fallen_back.stderr and first_step(fallen_back) <= saved.last_step


@pytest.mark.parametrize("where", ["header", "a byte", "a page", "parity"])
def test_damage_to_what_all_generations_share_loses_none_and_is_repaired(saved, dice, where):
    pack = saved.work / "ck/packs/000001-0.pack"
    whole = pack.read_bytes()
    anywhere = dice.randrange(16, len(whole) - (1 << 20))
    spans = {"header": (0, 4096), "a byte": (anywhere, 1), "a page": (anywhere, 4096), "parity": (len(whole) - 9, 9)}
    at, length = spans[where]
    pack.write_bytes(whole[:at] + bytes(byte ^ 0xFF for byte in whole[at:][:length]) + whole[at + length:])
    report = saved.belay("verify", "ck")
    assert report.stdout.count("it can be restored") == 2 and f"{pack} is damaged" in report.stderr
    restarts = [saved.restart("--generation", 2).finish(), saved.rerun("--generation", 1).finish()]
    assert not any("Trying" in each.stderr for each in restarts) and first_step(restarts[0]) == saved.last_step + 1
    pack.chmod(0o400)
    assert "cannot be mended: Permission denied" in saved.belay("verify", "ck", "--repair", status=1).stderr
    pack.chmod(0o600)
    assert "mended" in saved.belay("verify", "ck", "--repair").stdout
    assert saved.belay("verify", "ck").stderr == ""
    # Bytes that no generation uses stay as they are, and the parity is made to fit them.
    assert pack.read_bytes() == whole or where != "parity"


def test_each_kind_of_damage_is_named(saved):
    generation = saved.work / "ck/gen-000002"
    manifest = (generation / "manifest.json").read_text()
    for damaged, complaint in [
        (manifest.replace('"epoch": 1', '"epoch": 2'), "the manifest fails its checksum"),
        (manifest[:50], "the manifest is not JSON"),
        (manifest.replace('"version": 3', '"version": 9'), "format version 9, and this Belay reads versions 2 to 3"),
    ]:
        (generation / "manifest.json").write_text(damaged)
        assert complaint in saved.belay("verify", "ck", status=1).stderr
    assert "Trying" not in saved.restart().finish(125).stderr, "a newer format is not damage"
    (generation / "manifest.json").write_text(manifest.replace("\n", "\r\n"))
    saved.belay("verify", "ck")
    for path in (generation / "launch", saved.work / "ck/packs/000002-0.pack"):
        path.write_bytes(b"short")
        assert f"{path.name} has 5 bytes" in saved.belay("verify", "ck", status=1).stderr
        path.unlink()
        assert f"{path.name}: No such file" in saved.belay("verify", "ck", status=1).stderr


@pytest.mark.parametrize("name", ["gen-000002/manifest.json", "gen-000002/ranks-0-1.recipes", "packs/000001-0.pack"])
def test_restart_refuses_what_someone_else_could_have_written(saved, name):
    (saved.work / "ck" / name).chmod(0o620)
    refusal = saved.restart().finish(125).stderr
    assert f"other users can write to {saved.work}/ck/{name}" in refusal and "Trying" not in refusal
    if os.geteuid() == 0:
        (saved.work / "ck" / name).chmod(0o644)
        os.chown(saved.work / "ck" / name, 4242, -1)
        assert f"{name} belongs to user 4242" in saved.restart().finish(125).stderr


def test_generation_without_a_manifest_does_not_exist(saved):
    (saved.work / "ck/gen-000002/manifest.json").unlink()
    assert saved.generations() == [1]
    saved.restart().finish()
    assert not (saved.work / "ck/gen-000002").exists()
    assert os.listdir(saved.work / "ck/packs") == ["000001-0.pack"]


def test_new_job_does_not_take_over_anothers_checkpoints(saved):
    assert "holds another run's checkpoints" in saved.start(1, "true").finish(125).stderr
    assert saved.generations() == [1, 2]


def test_running_job_keeps_its_directory_and_its_name(saved):
    (saved.work / "stop").unlink()
    job = saved.restart()
    job.wait_for_output("step")
    assert f"a running job (pid {job.pid} on {os.uname().nodename}) is using" in saved.restart().finish(125).stderr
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
