"""`belay migrate` and `belay drain --move`: a node's ranks go to another while the job runs."""

import http.server
import os
import re
import signal
import threading
import time

import pytest
from harness import PREFIX, program, wait_until
from mpis import ALL, built_for
from network import assert_windows_as_unbroken, await_lanes
from recovering import (
    ROLLED_BACK,
    assert_each_line_came_once,
    finish_race,
    kill_and_see_replayed,
    start_race,
    wait_for_new_steps,
    wait_for_notice,
)
from test_rollback import kill_node, processes_on, signal_all
from test_spawn import finish_team
from test_tracking import CHECKED, needs_tracking
from test_trees import WRAPPERS, assert_family_as_unbroken
from trees import PUPPET, assert_trees_as_unbroken, gate, hosts_apart, kill_everything, let_on

RUNS_ON = "It runs on where it was"
ACTION = "/latest/meta-data/spot/instance-action"


@pytest.fixture(autouse=True)
def no_relays(box):
    """One would stay behind, and have the job saved. test_relays.py has that."""
    del box.environment["BELAY_FAN_OUT"]


def migrate(box, source, target=None, **more):
    return box.belay("migrate", "job", "--from", source, *(["--to", target] if target else []), **more)


def places(box):
    return [(rank["node"], rank["pid"]) for rank in box.jobs()[0]["ranks"]]


def await_empty(box, node):
    wait_until(lambda: not processes_on(box, node), f"{node} to be empty")


def test_ranks_move_and_the_others_keep_their_processes(box):
    job = start_race(box, 6, *box.hosts("a", "b", "c"), habit="own_file")
    for source, target in ("bd", "ab", "ca", "dc"):
        before = places(box)
        assert f"has moved 2 ranks from {source} to {target}" in migrate(box, source, target).stdout
        for old, new in zip(before, places(box)):
            assert new[0] == target and new[1] != old[1] if old[0] == source else new == old
        await_empty(box, source)
        wait_for_new_steps(job)
    last = finish_race(box, job, 6)
    assert_each_line_came_once(job, 6, last)
    for rank in range(6):
        assert (box.work / f"diary.{rank}").read_text() == "".join(f"{rank} {step}\n" for step in range(1, last + 1))


@needs_tracking
@pytest.mark.parametrize("nodes, settings, busy", [("a", CHECKED, 0), ("ab", CHECKED, 24), ("ab", {}, 0)])
def test_no_writer_is_missed(box, dice, full, nodes, settings, busy):
    job = box.start(2, program("page_writers"), dice.randrange(1 << 30), busy, options=box.hosts(*nodes), env=settings)
    reports = []
    for source, target in ("ac", "ca") * (40 if full else 4):
        job.wait_for_output("step", job.stdout.count("step") + dice.randint(1, 4))
        if dice.random() < 0.5:
            box.belay("checkpoint", "job")
        reports.append(migrate(box, source, target).stdout)
    assert not all("come and go" in report for report in reports)  # it forks now and then
    job.wait_for_more("step")
    box.write("stop")
    assert job.finish().stdout.count("passed") == 2


def go_to_and_fro(box, dice, job, rounds, hosts="ab"):
    """Any node goes to the host that is free. Returns the hosts."""
    hosts = list(hosts)
    for _ in range(rounds):
        job.wait_for_more("step")
        time.sleep(dice.uniform(0, 0.1))
        index, free = dice.randrange(len(hosts)), next(name for name in "abcd" if name not in hosts)
        migrate(box, hosts[index], free)
        hosts[index] = free
    job.wait_for_more("step")
    return hosts


@pytest.mark.parametrize(
    "name, check",
    [
        ("mpi_windows", assert_windows_as_unbroken),
        ("mpi_family", assert_family_as_unbroken),
        ("mpi_tree", assert_trees_as_unbroken),
    ],
)
@pytest.mark.sampled
def test_result_is_that_of_an_unbroken_run_and_so_is_a_restart_from_before_a_move(box, dice, full, name, check):
    job = box.start(4, program(name), options=box.hosts("a", "b"), env=CHECKED)
    go_to_and_fro(box, dice, job, 1, "ab")
    box.belay("checkpoint", "job")
    go_to_and_fro(box, dice, job, 30 if full else 2, dict.fromkeys(node for node, _ in places(box)))
    kill_everything(box)
    first, job = job.finish(None).stdout, box.restart(*box.hosts("a", "b"), env=CHECKED)
    go_to_and_fro(box, dice, job, 2)
    furthest = max(map(int, re.findall(r"step (\d+)\s", first)))
    wait_until(lambda: max(map(int, re.findall(r"step (\d+)\s", job.stdout))) > furthest, "new steps")
    box.write("stop")
    check(box, 4, [first, job.finish().stdout])


@pytest.mark.parametrize("mpi", ALL)
@pytest.mark.sampled
def test_spawned_processes_go_along(box, dice, full, mpi):
    job = box.start(2, built_for(mpi, "mpi_spawn"), "team", options=box.hosts("a", "b"))
    go_to_and_fro(box, dice, job, 30 if full else 2)
    box.belay("checkpoint", "job")
    finish_team(box, job, 2)


@needs_tracking
def test_wrapper_goes_along_and_does_not_keep_memory_from_being_sent_ahead(box):
    job = box.start(2, "bash", "-c", WRAPPERS["tee"].format(program("mpi_churn")), options=box.hosts("a", "b"))
    job.wait_for_output("step", 3)
    assert "stopped and copied" not in migrate(box, "a", "c").stdout
    job.wait_for_more("step")
    box.write("stop")
    assert job.finish().stdout == (box.work / "log-0").read_text()
    assert [(box.work / f"after-{rank}").read_text() for rank in range(2)] == ["0\n"] * 2


@pytest.mark.parametrize(
    "tracking, cause",
    [pytest.param("on", "changes faster than it can be sent", marks=needs_tracking), ("off", "cannot be tracked")],
)
def test_job_whose_memory_cannot_be_sent_ahead_is_stopped_and_copied_and_told_so(box, tracking, cause):
    kernel = PREFIX / "lib/belay/belay-bench-mpi"
    job = box.start(1, kernel, "memory", 256, options=box.hosts("a"), env={"BELAY_WRITE_TRACKING": tracking})
    box.write("churn")
    job.wait_for_output("answer")
    assert re.search(f"It was stopped and copied, because .*{cause}", migrate(box, "a", "b").stdout)
    box.write("end")
    assert cause in job.finish().stderr


def test_stdin_goes_on_where_it_was(box):
    numbers = box.write("numbers", "".join(f"{n:40}\n" for n in range(1, 1000000)))
    with open(numbers) as file:
        job = start_race(box, 2, *box.hosts("a", "b"), habit="stdin", stdin=file)
    for source, target in ("ac", "ca", "bc"):
        migrate(box, source, target)
        job.wait_for_output("step", job.stdout.count("step") + 2 * 3000 // 20)  # past all that the pipe held
    finish_race(box, job, 2)


def test_nodes_own_files_go_along_and_are_put_back_there(box):
    hosts = hosts_apart(box, "ab")
    before = [f"open a {box.temporary}/state", "0:put zero", "1:put one", "save", *gate(box, "saved")]
    later = ["put two", f"sh echo new >{box.temporary}/new", *gate(box, "changed"), "put three", *gate(box, "end")]
    job = box.start(2, PUPPET, *before, *later, options=hosts)
    let_on(box, "saved")
    job.wait_for_output("at changed", 2)
    migrate(box, "b", "c")
    let_on(box, "changed")
    job.wait_for_output("at end", 2)
    disk = box.root / "disk-c"
    assert [(disk / name).read_text() for name in ("state", "new")] == ["one\ntwo\nthree\n", "new\n"]
    box.kill_ranks(job)
    (box.root / "saved").unlink()
    job = box.restart("--hosts", "a,c", *hosts[2:])
    job.wait_for_output("at saved", 2)
    assert (disk / "state").read_text() == "one\n" and not (disk / "new").exists()
    let_on(box, "saved")
    let_on(box, "end")
    job.finish()


def test_lock_on_a_file_goes_along(box):
    job = box.start(1, "flock", "held", program("mpi_race"), options=box.hosts("a"))
    job.wait_for_output("step")
    migrate(box, "a", "b")
    await_empty(box, "a")
    box.spawn("flock", "--nonblock", "held", "true").finish(1)
    finish_race(box, job, 1)


def test_checkpoints_that_are_asked_for_meanwhile_follow(box):
    job = box.start(2, PUPPET, *["save", "say step"] * 400, options=box.hosts("a", "b"))
    job.wait_for_output("step")
    moving = box.spawn_belay("migrate", "job", "--from", "b", "--to", "c")
    while moving.popen.poll() is None:
        box.belay("checkpoint", "job", env=box.on_node("a"))
    moving.finish()
    migrate(box, "a", "b")
    job.wait_for_output("step", job.stdout.count("step") + 6)
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)


def test_replay_and_rollback_use_the_new_host(box):
    job = start_race(box, 4, *box.hosts("a", "b"), "--recovery", "replay", "--node-timeout", 3, habit="own_file")
    migrate(box, "b", "c")
    wait_until(box.generations, "the checkpoint that replay needs")
    for rank in (3, 0):
        wait_for_new_steps(job)
        kill_and_see_replayed(job, box.rank_pids()[rank])
    os.kill(box.pid_on("a", "belay-ckptd"), signal.SIGKILL)
    wait_for_notice(job, ROLLED_BACK)
    wait_for_new_steps(job)
    assert {node for node, _ in places(box)} == {"c"}
    last = finish_race(box, job, 4)
    assert (box.work / "diary.3").read_text() == "".join(f"3 {step}\n" for step in range(1, last + 1))


def test_lanes_and_parity_come_back_and_a_daemon_can_be_replaced(box):
    job = start_race(box, 3, *box.hosts("a", "b", "c"), "--local-dir", "disks")
    box.belay("checkpoint", "job")
    migrate(box, "b", "d")
    await_lanes(box, "d", 2)
    for node in "ad":
        os.kill(box.pid_on(node, "belayd"), signal.SIGKILL)
        wait_for_new_steps(job)
    box.belay("checkpoint", "job")
    assert len(list(box.work.glob("disks/*/*-node1/gen-000002/code-*"))) == 1 and "warning" not in job.stderr
    finish_race(box, job, 3)


class Held:
    """A job whose ranks on b are on their way to c, and stand still."""

    def __init__(self, box):
        faults = {"LD_PRELOAD": str(program("faults.so")), "FAULT_DIRECTORY": f"{box.work}/ck/gen", "FAULT_ERRNO": "-1"}
        self.job = start_race(box, 4, *box.hosts("a", "b"), "--node-timeout", 2, habit="own_file", env=faults)
        self.places = places(box)
        box.write("armed", f"{1:8}")
        self.request = box.spawn_belay("migrate", "job", "--from", "b", "--to", "c")
        wait_until((box.work / "struck").exists, "the move to be held")
        (box.work / "armed").unlink()


FAULTS = {
    "node dies": lambda box: kill_node(box, "c"),
    "node hangs": lambda box: signal_all(processes_on(box, "c"), signal.SIGSTOP),
    "its ckptd dies": lambda box: os.kill(box.pid_on("c", "belay-ckptd"), signal.SIGKILL),
    "its daemon dies": lambda box: os.kill(box.pid_on("c", "belayd"), signal.SIGKILL),
    "a restorer dies": lambda box: os.kill(restorers(box)[0], signal.SIGKILL),
    "the old daemon dies": lambda box: os.kill(box.pid_on("b", "belayd"), signal.SIGKILL),
    "another daemon dies": lambda box: os.kill(box.pid_on("a", "belayd"), signal.SIGKILL),
}


def restorers(box):
    parent = box.pid_on("c", "belay-ckptd")
    children = [int(pid) for pid in open(f"/proc/{parent}/task/{parent}/children").read().split()]
    return [pid for pid in children if open(f"/proc/{pid}/comm").read() == "belay-restore\n"]


@pytest.mark.parametrize("fault", FAULTS)
def test_failure_while_the_job_stands_still_leaves_it_running_where_it_was(box, fault):
    held = Held(box)
    FAULTS[fault](box)
    assert RUNS_ON in held.request.finish(1).stderr
    (box.work / "struck").unlink()
    wait_for_new_steps(held.job)
    assert places(box) == held.places
    signal_all(processes_on(box, "c"), signal.SIGCONT)
    migrate(box, "b", "d")
    assert_each_line_came_once(held.job, 4, finish_race(box, held.job, 4))


def test_preemption_gives_a_move_up_and_saves_the_job(box):
    held = Held(box)
    held.job.popen.send_signal(signal.SIGTERM)
    assert "it is being stopped" in held.request.finish(1).stderr
    (box.work / "struck").unlink()
    held.job.finish(75)
    finish_race(box, box.restart(), 4)


def test_fault_at_each_write_leaves_the_job_running(box):
    faults = {"LD_PRELOAD": str(program("faults.so")), "FAULT_DIRECTORY": f"{box.work}/ck", "FAULT_ERRNO": "28"}
    job = box.start(2, program("mpi_race"), options=[*box.hosts("a", "b"), "--every", "1h"], env=faults)
    job.wait_for_output("step")
    hosts, failures = ["b", "c"], 0
    for number in range(1, 100):
        before = places(box)
        box.write("armed", f"{number:8}")
        request = migrate(box, *hosts, status=None)
        if request.status == 0:
            await_empty(box, hosts[0])
            hosts.reverse()
        else:
            assert "No space left" in request.stderr and RUNS_ON in request.stderr and places(box) == before
            failures += 1
        if not (box.work / "struck").exists():
            break
        (box.work / "struck").unlink()
    assert failures >= 4 and number < 99
    (box.work / "armed").unlink()
    box.belay("checkpoint", "job")
    assert_each_line_came_once(job, 2, finish_race(box, job, 2))


def test_what_cannot_be_moved_is_named(box):
    job = start_race(box, 2, *box.hosts("a", "b"))
    launcher = box.root / "launcher"
    launcher.write_text(launcher.read_text().replace("shift", "shift; [ $node != down ] || exit 9"))
    other = box.spawn_belay("run", "--name", "other", "--dir", "other", *box.hosts("full"), program("mpi_race"))
    other.wait_for_output("step")
    box.belay("drain", "--reason", "fan", env=box.on_node("full"))
    for source, target, cause in [
        ("x", "c", "it has no ranks on x"),
        ("a", "b", "b is one of its hosts already"),
        ("a", None, "it has no --spare host left"),
        ("a", "down", "exited with status 9"),
        ("a", "full", "drained for maintenance, and takes no new jobs: fan"),
    ]:
        assert re.search(f"{cause}.*{RUNS_ON}", migrate(box, source, target, status=1).stderr)
    assert "no running job" in box.belay("migrate", "none", "--from", "a", status=1).stderr
    for words in ([], ["--from", "a,b"], ["--from", "a", "--to=-oProxyCommand=x"], ["--from", "a", "--to", "c:2"]):
        box.belay("migrate", "job", *words, status=2)
    finish_race(box, job, 2)
    other.finish()
    (box.work / "stop").unlink()
    alone = box.spawn_belay("run", "--name", "job", "--dir", "alone", program("mpi_race"))
    alone.wait_for_output("step")
    assert "started with no --hosts" in migrate(box, "a", "b", status=1).stderr
    box.write("stop")
    alone.finish()


def test_move_is_asked_for_from_a_host_that_has_only_the_directory(box):
    job = start_race(box, 2, *box.hosts("a", "b"), "--every", "1h")
    box.belay("migrate", "ck", "--from", "a", "--to", "c", env=box.on_node("login"))
    assert [node for node, _ in places(box)] == ["c", "b"]
    finish_race(box, job, 2)


def test_drain_moves_jobs_to_their_spares_and_saves_the_others(box):
    job = start_race(box, 2, *box.hosts("a", "b"), "--spare", "c,d")
    other = box.spawn_belay("run", "-n", 1, "--name", "other", "--dir", "other", *box.hosts("b"), program("mpi_race"))
    other.wait_for_output("step")
    drains = [box.spawn_belay("drain", "--move", env=box.on_node(node)) for node in "ab"]
    assert "has no ranks" in drains[0].finish().stdout
    assert 'job "job" has moved 1 rank from b' in drains[1].finish(1).stdout and "no --spare" in drains[1].stderr
    assert 'checkpoint 1 of job "other"' in drains[1].stdout
    assert {rank["node"] for each in box.jobs() for rank in each["ranks"] if each["name"] == "job"} == {"c", "d"}
    finish_race(box, job, 2)
    other.finish()


class Metadata(http.server.BaseHTTPRequestHandler):
    def answer(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_PUT(self):
        self.answer(200 if self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400, "token")

    def do_GET(self):
        self.server.polls += 1
        if self.path == "/computeMetadata/v1/instance/preempted" and self.headers["Metadata-Flavor"] == "Google":
            self.answer(200, "TRUE" if self.server.gives_notice else "FALSE")
        elif (self.path, self.headers["X-aws-ec2-metadata-token"]) == (ACTION, "token"):
            self.answer(200 if self.server.gives_notice else 404, '{"action": "terminate"}')
        else:
            self.answer(401)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_clouds_notice_moves_the_job(box, cloud):
    job = start_race(box, 2, *box.hosts("a", "b"), "--spare", "c")
    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as server:
        server.polls, server.gives_notice = 0, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mock = f"127.0.0.1:{server.server_port}"
        env = box.on_node("b") | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{mock}", "GCE_METADATA_HOST": mock}
        drain = box.spawn_belay("drain", "--move", "--when", PREFIX / f"share/belay/{cloud}-notice", env=env)
        wait_until(lambda: server.polls > 1, "a second look")
        assert [node for node, _ in places(box)] == ["a", "b"]
        server.gives_notice = True
        drain.finish()
        server.shutdown()
    assert [node for node, _ in places(box)] == ["a", "c"]
    finish_race(box, job, 2)
    assert "cannot run nothing" in box.belay("drain", "--when", "nothing", status=1).stderr
