"""Jobs on nodes that are network namespaces: moving them, and cutting their links."""

import json
import os
import re
import time

import pytest
from harness import program, traffic, wait_until
from mpis import WITH_BELAY_ENV, built_for, own_launcher
from network import Cluster, assert_windows_as_unbroken, break_connections, is_listening, tcp_sockets
from recovering import ROLLED_BACK, finish_race, start_race, wait_for_new_steps, wait_for_notice


@pytest.fixture(scope="module")
def cluster():
    if os.geteuid() != 0:
        pytest.skip("making network namespaces needs root")
    made = Cluster()
    try:
        made.build(8)
        yield made
    finally:
        made.close()


@pytest.fixture(autouse=True)
def as_root(cluster, box):
    """For `ip netns exec`."""
    box.uid = 0
    box.environment.update(PATH="/usr/sbin:/usr/bin:/bin")
    box.environment.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")


def daemon_on(box, cluster, index):
    namespace = os.stat(f"/run/netns/{cluster.nodes[index]}").st_ino
    return next(pid for pid in box.pids_of("belayd") if os.stat(f"/proc/{pid}/ns/net").st_ino == namespace)


def run_with_broken_links(box, cluster, job, indexes, dice):
    for _ in range(15):
        time.sleep(dice.uniform(0, 0.05))
        break_connections(daemon_on(box, cluster, dice.choice(indexes)))
    job.wait_for_more("step")


@pytest.mark.parametrize("links", ["sound", "cut"])
@pytest.mark.sampled
def test_eight_ranks_on_four_nodes_restart_on_two_on_one_and_on_four_others(box, cluster, dice, links):
    first = (0, 1, 2, 3)
    job = box.start(8, program("mpi_windows"), options=[*cluster.hosts(*first), "--stats"])
    job.wait_for_output("step", 4)
    assert [rank["node"] for rank in box.jobs()[0]["ranks"]] == [cluster.nodes[rank // 2] for rank in range(8)]
    if links == "cut":
        run_with_broken_links(box, cluster, job, first, dice)
        cluster.cut(3)  # so the checkpoint begins with frames that cannot arrive, and orders that cannot either
    checkpoint = box.spawn_belay("checkpoint", "job", "--stop")
    if links == "cut":
        wait_until(lambda: box.jobs()[0]["checkpoint_phase"] != "idle", "the checkpoint to begin")
        cluster.heal(3)
    checkpoint.finish()
    counters = traffic(job.finish(75).stderr)
    assert min(counters[name] for name in ("heap_bytes", "staged_bytes", "stream_bytes", "one_sided")) > 0
    assert (counters["link_resets"] > 0) == (links == "cut")

    outputs = [job.stdout]
    for indexes in ((2, 5), (6,), (4, 5, 6, 7)):
        (box.work / "ck/finished").unlink(missing_ok=True)
        job = box.restart("--generation", 1, *cluster.hosts(*indexes))
        job.wait_for_output("step", 4)
        assert {rank["node"] for rank in box.jobs()[0]["ranks"]} == {cluster.nodes[index] for index in indexes}
        if links == "cut":
            run_with_broken_links(box, cluster, job, indexes, dice)
        box.write("stop")
        outputs.append(job.finish().stdout)
        (box.work / "stop").unlink()
    assert_windows_as_unbroken(box, 8, outputs)


def test_silent_link_is_made_anew_once_it_is_healed(box, cluster):
    job = box.start(2, program("mpi_windows"), options=[*cluster.hosts(0, 1), "--node-timeout", "15s", "--stats"])
    job.wait_for_output("step", 2)
    daemon = daemon_on(box, cluster, 0)

    def local_ends():
        return {borrowed.getsockname() for borrowed in tcp_sockets(daemon) if not is_listening(borrowed)}

    before = local_ends()
    cluster.cut(1)
    try:
        wait_until(lambda: not before & local_ends(), "the connection to be given up")
    finally:
        cluster.heal(1)
    job.wait_for_output("step", job.stdout.count("step") + 3)
    box.write("stop")
    assert traffic(job.finish().stderr)["link_resets"] > 0
    assert_windows_as_unbroken(box, 2, [job.stdout])


@pytest.fixture
def two_networks():
    pair = Cluster()
    try:
        pair.build(2, slow_network=True)
        yield pair
    finally:
        pair.close()


@pytest.mark.parametrize("launcher", ["belay", "mpiexec"])
def test_nodes_meet_on_their_fastest_network(box, two_networks, launcher):
    if launcher == "belay":
        job = box.start(2, program("mpi_race"), options=two_networks.hosts(0, 1))
    else:
        enter = ["sh", "-c", f'exec ip netns exec {two_networks.prefix}-$PMI_RANK "$0"']
        job = box.spawn(*WITH_BELAY_ENV, *own_launcher("mpich5", 2), *enter, built_for("mpich5", "mpi_race"))
    job.wait_for_output("step 20\n")
    daemon = daemon_on(box, two_networks, 0)
    assert {end.getsockname()[0] for end in tcp_sockets(daemon) if not is_listening(end)} == {"10.78.0.1"}
    finish_race(box, job, 2)


def test_node_that_stays_cut_off_is_named(box, cluster):
    job = box.start(3, program("mpi_cases"), "waits", options=[*cluster.hosts(0, 1, 2), "--node-timeout", "4s"])
    job.wait_for_output("ready", 3)
    cluster.cut(2)
    try:
        message = job.finish(1).stderr
    finally:
        cluster.heal(2)
    lost = re.search(r"node (\S+) is lost: node (\S+) has heard nothing from it for 4 s", message)
    assert cluster.nodes[2] in lost.groups()


def test_idle_link_rests_and_its_loss_shows_when_it_is_used(box, cluster):
    options = [*cluster.hosts(0, 1, 2), "--node-timeout", "2s"]
    box.write("go1")
    job = box.start(3, program("api_peers"), "steps", options=options, env={"BELAY_LANES": "0"})
    job.wait_for_output("round 1\n")

    def sent():
        there = ["ip", "netns", "exec", cluster.nodes[1]]
        links = json.loads(box.belay("status", "--json", through=there).stdout)["nodes"][0]["links"]
        return [next(link["sent_bytes"] for link in links if link["peer"] == cluster.nodes[peer]) for peer in (0, 2)]

    def rests_for(beats):
        before = sent()
        wait_until(lambda: sent()[0] >= before[0] + 16 * beats, "beats on the tree")
        return sent()[1] == before[1]

    wait_until(lambda: rests_for(3), "the link to rest")
    cluster.part(1, 2)
    try:
        assert rests_for(15) and job.popen.poll() is None
        box.write("go2")
        message = job.finish(1).stderr
    finally:
        cluster.part(1, 2, "delete")
    assert set(re.search(r"node (\S+) is lost: node (\S+) has heard", message).groups()) == set(cluster.nodes[1:3])


def test_tools_reach_the_job_from_a_node_and_from_a_host_that_shares_only_its_directory(box, cluster):
    job = box.start(4, program("mpi_cases"), "waits", options=cluster.hosts(0, 1))
    job.wait_for_output("ready", 4)
    for index, name in ((1, "job"), (7, "ck")):
        there = ["ip", "netns", "exec", cluster.nodes[index]]
        status = json.loads(box.spawn_belay("status", name, "--json", through=there).finish().stdout)["jobs"][0]
        assert [rank["pid"] for rank in status["ranks"]] == box.rank_pids()
        dump = box.spawn_belay("dump", name, through=there).finish().stdout
        assert re.findall(r"^rank (\d) of 4", dump, re.MULTILINE) == list("0123")
        assert "committed" in box.spawn_belay("checkpoint", name, through=there).finish().stdout
    assert "the job has stopped" in box.spawn_belay("checkpoint", "ck", "--stop", through=there).finish().stdout
    job.finish(75)
    assert sorted(os.listdir(box.work / "ck")) == ["gen-000001", "gen-000002", "gen-000003", "lock", "packs", "undo"]
    assert "no running job" in box.spawn_belay("checkpoint", "ck", through=there).finish(1).stderr


@pytest.mark.parametrize("victim", [0, 2])
def test_job_recovers_from_a_node_that_is_cut_off_and_returns(box, cluster, victim):
    options = [*cluster.hosts(0, 1, 2), "--spare", cluster.nodes[3], "--node-timeout", "2s", "--recovery", "replay"]
    job = start_race(box, 3, *options, habit="own_file")
    box.belay("checkpoint", "job")
    cluster.cut(victim)
    try:
        wait_for_notice(job, ROLLED_BACK)
        wait_for_new_steps(job)
        assert cluster.nodes[victim] not in [rank["node"] for rank in box.jobs()[0]["ranks"]]
    finally:
        cluster.heal(victim)
    last = finish_race(box, job, 3)
    assert (box.work / f"diary.{victim}").read_text() == "".join(f"{victim} {step}\n" for step in range(1, last + 1))


def test_64_nodes_are_saved_and_restart_on_three(box, cluster, full):
    if not full:
        pytest.skip("it takes a minute on two cores, and runs with --full")
    many = Cluster()
    try:
        many.build(64)
        job = box.start(64, program("mpi_race"), options=many.hosts(*range(64)))
        job.wait_for_output("step 20\n")
        box.belay("checkpoint", "ck", "--stop")
        job.finish(75)
    finally:
        many.close()
    box.write("stop")
    assert box.restart(*cluster.hosts(0, 1, 2)).finish().stdout.count("passed") == 64
