"""--dir s3://BUCKET/PREFIX, for hosts that share no file system."""

import json
import os
import re
import shutil
import signal
import threading
import uuid

import pytest
from bucket import KEY, SECRET, Proxy, Seaweed, error
from harness import MIB, PREFIX, program, read_proc, wait_until
from recovering import (
    ROLLED_BACK,
    assert_each_line_came_once,
    finish_race,
    kill_and_see_replayed,
    wait_for_new_steps,
    wait_for_notice,
)
from test_rollback import kill_node
from trees import assert_trees_as_unbroken, kill_everything, steps_of

# Each host has a name, a working directory and a directory for the bucket of its own.
INSTANCE_LAUNCHER = """#!/bin/sh
node=$1
shift
mkdir -p "$HOME/$node/work" "$HOME/$node/state" "$HOME/.local"
BELAY_SOCKET=$BELAY_TEST-$node BELAY_INTERFACE=lo exec unshare --mount --uts sh -c \\
    'hostname "$0"; mount --bind "$HOME/$0/work" "$HOME/work"
mount --bind "$HOME/$0/state" "$HOME/.local"; exec "$@"' \\
    "$node" "$@"
"""


@pytest.fixture(scope="module")
def seaweed():
    if not shutil.which("micromamba"):
        pytest.skip("SeaweedFS comes from conda-forge, and there is no micromamba")
    server = Seaweed()
    yield server
    server.close()


class Bucket:
    def __init__(self, box, seaweed, proxy):
        self.box, self.seaweed, self.proxy = box, seaweed, proxy
        self.prefix = f"runs/{uuid.uuid4().hex[:8]}"
        self.url = f"s3://jobs/{self.prefix}"
        endpoint = f"http://127.0.0.1:{proxy.server_port}"
        box.environment.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_ENDPOINT_URL=endpoint)

    def run(self, *words, **more):
        return self.box.spawn_belay("run", "--name", "job", "--dir", self.url, *words, **more)

    def race(self, ranks, *options, **more):
        job = self.run("-n", ranks, *options, program("mpi_race"), "own_file", **more)
        job.wait_for_output("step")
        return job

    def restart(self, *options, **more):
        return self.box.spawn_belay("restart", self.url, *options, **more)

    def names(self):
        return self.seaweed.names(self.prefix)

    def generations(self):
        listing = json.loads(self.box.belay("list", self.url, "--json").stdout)["generations"]
        assert all(entry["is_restorable"] for entry in listing)
        return [entry["generation"] for entry in listing]

    def forget_host(self):
        shutil.rmtree(self.box.root / ".local")


@pytest.fixture
def bucket(box, seaweed):
    with Proxy(seaweed) as proxy:
        yield Bucket(box, seaweed, proxy)
        proxy.shutdown()


@pytest.fixture
def instances(box):
    if os.geteuid() != 0:
        pytest.skip("it needs root, to give each host a name and disks of its own")
    box.uid = 0
    launcher = box.root / "instance"
    launcher.write_text(INSTANCE_LAUNCHER)
    launcher.chmod(0o755)
    return lambda names: ["--hosts", ",".join(names), "--launcher", launcher]


def assert_diary(path, rank, last):
    assert path.read_text() == "".join(f"{rank} {step}\n" for step in range(1, last + 1))


def test_job_and_its_files_come_back_on_new_hosts_from_the_bucket_alone(box, bucket, instances):
    job = bucket.race(4, *instances("ab"), "--keep", 2)
    sent = []
    for _ in range(3):
        wait_for_new_steps(job)
        bucket.proxy.seen.clear()
        box.belay("checkpoint", bucket.url)
        sent.append(sum(length for _, _, length in bucket.proxy.seen))
    assert bucket.generations() == [2, 3] and not any("gen-000001" in name for name in bucket.names())
    assert sent[2] < sent[0] / 2
    job.popen.send_signal(signal.SIGINT)
    assert f"Checkpoint 3 is in {bucket.url};" in job.finish(130).stderr
    assert not list(box.root.glob("*/state/**/*.pack"))
    for name in ("a", "b", ".local"):
        shutil.rmtree(box.root / name)
    job = bucket.restart(*instances("cde"))
    wait_for_new_steps(job)
    bucket.proxy.seen.clear()
    box.belay("checkpoint", "job")
    assert sum(length for _, _, length in bucket.proxy.seen) < sent[0] / 2
    (box.root / "c/work/stop").touch()
    last = int(re.findall(r"step (\d+)\n", job.finish().stdout)[-1])
    assert_diary(box.root / "c/work/diary.0", 0, last)
    assert_diary(box.root / "e/work/diary.3", 3, last)
    bucket.forget_host()
    assert "has finished" in bucket.restart().finish(125).stderr


def test_job_replays_moves_and_rolls_back_onto_a_spare(box, bucket, instances):
    job = bucket.race(2, *instances("ab"), "--recovery", "replay", "--spare", "c,d", "--node-timeout", 3)
    box.belay("checkpoint", "job")
    wait_for_new_steps(job)
    kill_and_see_replayed(job, box.rank_pids()[1])
    box.belay("migrate", "job", "--from", "b")
    wait_until(lambda: len(bucket.generations()) == 2, "the checkpoint after the move")
    wait_for_new_steps(job)
    kill_node(box, "c")
    wait_for_notice(job, ROLLED_BACK)
    wait_for_new_steps(job)
    (box.root / "a/work/stop").touch()
    job.finish()
    last = int(re.findall(r"step (\d+)\n", job.stdout)[-1])
    assert_diary(box.root / "a/work/diary.0", 0, last)
    assert_diary(box.root / "d/work/diary.1", 1, last)


def test_files_are_put_back_on_a_host_that_still_has_them(box, bucket):
    job, outputs = bucket.run("-n", 2, *box.hosts("a", "b"), program("mpi_tree")), []
    for _ in range(2):
        job.wait_for_output("step", 3)
        box.belay("checkpoint", "job")
        job.wait_for_output("step", job.stdout.count("step") + 3)
        kill_everything(box)
        outputs.append(job.finish(None).stdout)
        job = bucket.restart(*box.hosts("a", "b"))
    furthest = max(step for output in outputs for step in steps_of(output))
    wait_until(lambda: max(steps_of(job.stdout), default=0) > furthest or job.popen.poll(), "new steps")
    box.write("stop")
    assert_trees_as_unbroken(box, 2, [*outputs, job.finish().stdout])


def test_errors_throttling_lost_answers_and_short_pages_are_got_over(box, bucket, dice):
    faults = [error(503, "SlowDown"), error(500, "InternalError"), error(400, "RequestTimeout"), "lost", "cut"]
    faults += [error(429, "TooManyRequests"), error(409, "ConditionalRequestConflict")]
    completions = [error(200, "InternalError"), "lost"]

    def fault(method, path):
        if method == "POST" and "uploadId" in path and completions:
            return completions.pop(0)
        return dice.choice(faults) if dice.random() < 0.2 else None

    bucket.proxy.fault, bucket.proxy.pages = fault, True
    job = bucket.run("-n", 2, "--keep", 2, PREFIX / "lib/belay/belay-bench-mpi", "memory", 24)
    for count in (1, 2, 3):
        box.write("change")
        job.wait_for_output("answer", count)
        box.belay("checkpoint", "job", *["--stop"] * (count == 3))
    job.finish(75)
    assert not completions and any("continuation-token" in path for _, path, _ in bucket.proxy.seen)
    assert bucket.generations() == [2, 3]
    bucket.forget_host()
    box.write("end")
    assert "resumes from checkpoint 3" in bucket.restart().finish().stderr
    assert bucket.seaweed.uploads(bucket.prefix) == 0


@pytest.mark.parametrize("fault", [error(403, "AccessDenied"), "lost"], ids=["refused", "unanswered"])
@pytest.mark.sampled
def test_fault_at_each_write_commits_all_or_nothing(box, bucket, fault):
    job = bucket.race(2, "--keep", 1, env={"AWS_MAX_ATTEMPTS": "1"})
    box.belay("checkpoint", "job")
    failures = 0
    for number in range(1, 100):
        writes = iter(range(1, 1000))
        bucket.proxy.fault = lambda method, path: fault if method != "GET" and next(writes) == number else None
        request = box.belay("checkpoint", "job", status=None)
        assert request.status == 0 or re.search("cannot (write|remove) s3://jobs/.*is still running", request.stderr)
        failures += request.status
        bucket.proxy.fault = lambda method, path: None
        box.belay("verify", bucket.url)
        if next(writes) <= number:
            break
    assert failures >= 4 and number < 99
    box.belay("checkpoint", "job", "--stop")
    first = job.finish(75).stdout
    (newest,) = bucket.generations()
    assert {name.split("/")[0] for name in bucket.names()} == {f"gen-{newest:06}", "lock", "packs"}
    bucket.forget_host()
    job = bucket.restart()
    last = finish_race(box, job, 2)
    assert (first + job.stdout).count("rank 1 step") == last // 20
    assert_diary(box.work / "diary.1", 1, last)


def test_kill_in_an_upload_leaves_the_last_generation_and_no_parts(box, bucket):
    job = bucket.run("-n", 1, PREFIX / "lib/belay/belay-bench-mpi", "steps", 48)
    wait_until(box.jobs, "the job")
    box.belay("checkpoint", "job")
    reached, released = threading.Event(), threading.Event()

    def hold(method, path):
        if "partNumber=2" in path:
            reached.set()
            released.wait()

    bucket.proxy.fault = hold
    box.spawn_belay("checkpoint", "job")
    wait_until(reached.is_set, "the upload")
    kill_everything(box)
    job.finish(None)
    assert bucket.seaweed.uploads(bucket.prefix) == 1
    job = bucket.restart()
    wait_until(lambda: "resumes from checkpoint 1" in job.stderr, "the restart")
    assert bucket.seaweed.uploads(bucket.prefix) == 0
    released.set()
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    assert bucket.generations() == [1, 2]


def test_damage_is_named_mended_or_passed_over(box, bucket):
    job = bucket.race(2)
    box.belay("checkpoint", "job")
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    key = f"/{bucket.prefix}/packs/000001-0.pack"
    whole = bucket.seaweed.call("GET", key)
    bucket.seaweed.call("PUT", key, whole[:5000] + bytes(100) + whole[5100:])
    assert f"{bucket.url}/packs/000001-0.pack is damaged" in box.belay("verify", bucket.url).stderr
    box.belay("verify", bucket.url, "--repair")
    assert bucket.seaweed.call("GET", key) == whole
    bucket.proxy.fault = lambda method, path: error(503, "SlowDown") if "gen-000002/ranks" in path else None
    refused = bucket.restart(env={"AWS_MAX_ATTEMPTS": "2"}).finish(125).stderr
    assert "SlowDown" in refused and "Trying" not in refused
    bucket.proxy.fault = lambda method, path: None
    bucket.seaweed.call("DELETE", f"/{bucket.prefix}/gen-000002/launch")
    job = bucket.restart()
    finish_race(box, job, 2)
    assert f"{bucket.url}/gen-000002/launch is missing. Trying checkpoint 1" in job.stderr
    assert not list(box.root.glob(".local/state/belay/look-*"))


def test_one_job_at_a_time_has_a_prefix(box, bucket, full):
    job = bucket.race(1)
    box.belay("checkpoint", "job")
    elsewhere = box.on_node("other") | {"XDG_STATE_HOME": str(box.root / "other")}
    assert f"{bucket.url} is in use by pid {job.pid}" in bucket.restart(env=elsewhere).finish(125).stderr
    if full:  # it takes the lock's silence
        job.popen.send_signal(signal.SIGSTOP)
        second = bucket.restart("--force", env=elsewhere)
        wait_until(lambda: "resumes" in second.stderr, "the second job")
        job.popen.send_signal(signal.SIGCONT)
        assert "another job has taken" in job.finish(125).stderr
        second.popen.send_signal(signal.SIGINT)
        second.finish(130)
    else:
        assert_each_line_came_once(job, 1, finish_race(box, job, 1))
    assert "holds another run's checkpoints" in bucket.run("true", env=elsewhere).finish(125).stderr


def test_resume_skips_finished_steps_on_a_new_host(box, bucket):
    bucket.prefix += "/a b+c%d&é"
    url = f"S3://jobs/{bucket.prefix}/"
    script = box.write("script", "".join(f'"$1" run --resume -n 1 --dir "$2" echo {word}\n' for word in ("one", "two")))
    assert box.spawn("sh", script, PREFIX / "bin/belay", url).finish().stdout == "one\ntwo\n"
    bucket.forget_host()
    again = box.spawn("sh", script, PREFIX / "bin/belay", url).finish()
    assert again.stdout == "" and again.stderr.count("has finished") == 2


def test_credentials_are_in_no_rank_and_no_object(box, bucket):
    job = bucket.race(1, *box.hosts("a"))
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    job = bucket.restart()
    job.wait_for_output("step")
    pid = box.rank_pids()[0]
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw-p", read_proc(pid, "maps")):
            memory.seek(int(start, 16))
            assert SECRET.encode() not in memory.read(min(int(end, 16) - int(start, 16), 64 * MIB))
    finish_race(box, job, 1)
    for name in bucket.names():
        stored = bucket.seaweed.call("GET", f"/{bucket.prefix}/{name}")
        assert not re.search(f"{KEY}|{re.escape(SECRET)}".encode(), stored)
    wanted = ["-x", "AWS_ACCESS_KEY_ID", "sh", "-c", "echo $AWS_ACCESS_KEY_ID-$AWS_SECRET_ACCESS_KEY"]
    assert box.belay("run", "-n", 1, "--dir", f"{bucket.url}-2", *wanted).stdout == f"{KEY}-\n"


def test_change_that_no_log_could_undo_ends_the_job(box, bucket, mounts):
    share = mounts("share", "-t", "bpf", "bpf")  # no type that Belay knows to be a disk, as NFS is none
    job = bucket.run("-n", 1, "mkdir", share / "made").finish(1)
    assert "is on a network file system" in job.stderr and not (share / "made").exists()


def test_what_is_wrong_with_the_bucket_is_named(box, bucket):
    for url, settings, status, cause in [
        ("s3://Jobs/x", {}, 2, "lower-case"),
        ("s3://jobs/a/../b", {}, 2, "no part of a prefix"),
        ("s3://none/x", {}, 125, "NoSuchBucket"),
        (bucket.url, {"AWS_SECRET_ACCESS_KEY": "wrong"}, 125, "SignatureDoesNotMatch"),
        (bucket.url, {"AWS_ACCESS_KEY_ID": ""}, 125, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set"),
        (bucket.url, {"AWS_ENDPOINT_URL": "127.0.0.1"}, 125, "must begin with https://"),
    ]:
        assert cause in box.belay("run", "--dir", url, "true", env=settings, status=status).stderr
    assert "--local-dir does not go" in bucket.run("--local-dir", "disks", "true").finish(2).stderr
    assert f"{bucket.url} holds no checkpoint" in bucket.restart().finish(125).stderr
    bucket.proxy.fault = lambda method, path: error(301, "PermanentRedirect")
    assert "is AWS_REGION the bucket's?" in box.belay("list", bucket.url, status=1).stderr
    bucket.proxy.fault = lambda method, path: (200, b"<html>Welcome</html>")
    assert "is it one of S3?" in bucket.run("--resume", "true").finish(125).stderr
