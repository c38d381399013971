"""Naming hosts, and starting a job on them."""

import json
import os
import shutil
import signal

import pytest
from harness import PREFIX, program

# What ssh does: it joins the words for a login shell, which starts elsewhere, with an environment of its own.
LIKE_SSH = """#!/bin/sh
node=$1
shift
echo "Welcome to $node"
cd / && exec env -i BELAY_TEST="$BELAY_TEST" BELAY_SOCKET="$BELAY_TEST-$node" BELAY_INTERFACE=lo SSH_TTY=own sh -c "$*"
"""
SHOW_PLACE = ["sh", "-c", 'echo "$BELAY_RANK ${BELAY_SOCKET##*-}"']


def placement(box, *options):
    launcher = box.hosts("unused")[2:]
    lines = box.belay("run", *options, *launcher, *SHOW_PLACE).stdout.splitlines()
    return "".join(node for _, node in sorted((int(rank), node) for rank, node in map(str.split, lines)))


@pytest.mark.parametrize(
    "hosts, ranks, expected",
    [
        ("a,b,c", 7, "aaabbcc"),
        ("a,b,c", 2, "ab"),
        ("a:3,b:1", None, "aaab"),
        ("a:2, b:2, c:2", 3, "aab"),
        ("a:1,b:2", 6, "aabbbb"),
        ("a,b,A", None, "aab"),
    ],
)
def test_ranks_are_shared_out_in_blocks(box, hosts, ranks, expected):
    assert placement(box, "--hosts", hosts, *(["-n", ranks] if ranks else [])) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a slots=2\nb slots=1\n",
        "\ufeff# nodes\r\n\r\n  a\tSlots = 2   # two\r\nb:1",
        "a\na\nb\n",
        "a slots=2 max_slots=8\nb max-slots=1\n",
    ],
)
def test_host_file_reads_as_people_type_it(box, text):
    assert placement(box, "--hostfile", box.write("hosts", text)) == "aab"


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("a\nb cpus=2\n", 'hosts, line 2: "cpus" follows the host'),
        ("a slots=two\n", 'line 1: a host has 0 to 131072 slots, and not "two"'),
        ("-oProxyCommand=x\n", "is not a host's name"),
        ("# none\n", "names no host"),
        ("a\0\n\0", "if it is UTF-16"),
    ],
)
def test_bad_host_file_names_its_line(box, text, complaint):
    assert complaint in box.belay("run", "--hostfile", box.write("hosts", text), "true", status=2).stderr


def test_two_names_for_one_daemon_are_one_node(box):
    job = box.start(3, program("mpi_cases"), "waits", options=["--hosts", "a,b", "--launcher", "sh -c 'exec \"$@\"'"],
                    env={"BELAY_INTERFACE": "lo"})
    job.wait_for_output("ready", 3)
    assert [rank["node"] for rank in box.jobs()[0]["ranks"]] == ["a"] * 3
    box.write("stop")
    job.finish()


def test_paths_arguments_environment_and_stdin_get_through_a_launcher_like_ssh(box):
    tree = box.root / "it's a $tree"
    shutil.copytree(PREFIX, tree, symlinks=True, ignore=shutil.ignore_patterns("programs"))
    launcher = box.write("like ssh", LIKE_SSH)
    launcher.chmod(0o755)
    script = 'echo "$BELAY_RANK|$1|$GREETING|$SSH_TTY|$PWD|$(cat)"'
    with box.write("input", "for rank 0").open() as stdin:
        job = box.spawn(tree / "bin/belay", "run", "-n", 2, "--hosts", "a,b", "--launcher", f"'{launcher}'", "sh", "-c",
                        script, "sh", "a  'b' $(c);", env={"GREETING": "x\ty", "SSH_TTY": "ours"}, stdin=stdin).finish()
    common = f"a  'b' $(c);|x\ty|own|{box.work}|"
    assert sorted(job.stdout.splitlines()) == [f"0|{common}for rank 0", f"1|{common}"]


def test_tcp_is_chosen_with_a_notice_and_verbs_is_refused_with_the_cause(box):
    options = ["run", "-n", 2, *box.hosts("a", "b")]
    absent = {"BELAY_DEVICE": "absent0"}
    notice = box.belay(*options, "true", env=absent).stderr
    assert "using TCP: on node a, there is no verbs device named absent0" in notice
    assert box.belay(*options, "--driver", "TCP", "true", env=absent).stderr == ""
    refusal = box.belay(*options, "--driver", "verbs", "true", env=absent, status=125).stderr
    assert "--driver verbs cannot be used: on node a, there is no verbs device" in refusal


@pytest.mark.parametrize(
    "setting, complaint",
    [
        ({"BELAY_PORTS": "9-1"}, 'BELAY_PORTS is "9-1": it must be a port, or a range'),
        ({"BELAY_SERVICE_LEVEL": "16"}, "it must be a number from 0 to 15"),
        ({"BELAY_INTERFACE": "absent0"}, "there is no network interface named absent0"),
        ({"BELAY_KEY": "/etc/passwd"}, "other users can use that file"),
    ],
)
def test_bad_setting_is_named(box, setting, complaint):
    assert complaint in box.belay("run", "-n", 2, *box.hosts("a", "b"), "true", env=setting, status=125).stderr


def test_host_that_cannot_be_reached_is_named_and_nothing_runs(box):
    launcher = f"sh -c 'test $0 != b || exit 255; exec {box.hosts('a')[3]} $0 \"$@\"'"
    job = box.belay("run", "--hosts", "a,b", "--launcher", launcher, "touch", "ran", status=125)
    assert "node b could not be started: its launcher (sh) exited with status 255" in job.stderr
    assert os.listdir(box.work) == []
    assert "cannot run absent" in box.belay("run", "--hosts", "a", "--launcher", "absent", "true", status=125).stderr


def test_ctrl_c_gets_through_while_a_launcher_hangs(box):
    job = box.spawn_belay("run", "--hosts", "a", "--launcher", "sh -c 'exec sleep 1000'", "true")
    box.pid_of("sleep")
    box.wait_until_it_catches(job, signal.SIGINT)
    job.popen.send_signal(signal.SIGINT)
    job.finish(130)


@pytest.mark.parametrize(
    "scenario, message",
    [("aborts", "aborted the job"), ("crashes", "was killed by signal 11"), ("exits_early", "without calling")],
)
def test_failure_on_another_node_is_the_jobs(box, scenario, message):
    alone = box.start(3, program("mpi_cases"), scenario).finish(None).status
    assert message in box.start(3, program("mpi_cases"), scenario, options=box.hosts(*"abc")).finish(alone).stderr


def test_rank_that_never_joins_does_not_hang_other_nodes(box):
    script = f'test "$BELAY_RANK" = 1 || exec {program("mpi_cases")} waits'
    assert "without calling MPI_Init" in box.start(2, "sh", "-c", script, options=box.hosts(*"ab")).finish(1).stderr


def test_bench_compares_between_given_hosts(box):
    mpirun = "mpirun --oversubscribe --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
    results = json.loads(box.belay("bench", "--rounds", 1, "--json", *box.hosts(*"ab"), "--mpirun", mpirun).stdout)
    assert results["points"] == [] and all(point["ratio"] > 0 for point in results["network"]["points"])
    assert [round(cost["copies"]) for cost in results["network"]["costs"]] == [4, 4, 0, 0]
