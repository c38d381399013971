"""The Debian package under real systemd. tests/system/test_drivers.py runs this file in the guest."""

import json
import os
import pwd
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PREFIX, program, read_proc, traffic, wait_until

PACKAGE = PREFIX / "packages/belay.deb"
CONFIG = Path("/etc/belay/belayd.conf")
SETTINGS = "[network]\ninterface = lo\ndevice = rxe0\n"
LAUNCHER = """#!/bin/sh
[ "$1" = system ] || export BELAY_SOCKET="$BELAY_TEST-$1" BELAY_INTERFACE=lo BELAY_DEVICE="$1"
shift
exec "$@"
"""


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def install(package):
    run("dpkg", "--no-triggers", "--install", package)  # indexing libraries and manuals takes minutes here


def unit(name):
    return run("systemctl", "show", "--value", "-p", name, "belayd.service").strip()


def journal():
    return run("journalctl", "--no-pager", "-o", "cat", "-u", "belayd.service")


@pytest.fixture(scope="module", autouse=True)
def installed():
    install(PACKAGE)
    CONFIG.write_text(SETTINGS)


@pytest.fixture
def belay(box):
    """The installed command, with the system's daemon."""
    del box.environment["BELAY_SOCKET"]
    box.write("launcher", LAUNCHER).chmod(0o755)
    return lambda *arguments, **options: box.spawn("/usr/bin/belay", *arguments, **options)


def test_socket_starts_a_sandboxed_service_that_logs_and_reloads(belay):
    assert unit("ActiveState") == "inactive"
    (node,) = json.loads(belay("status", "--json").finish().stdout)["nodes"]
    assert (node["pid"], node["memlock"], node["private"]) == (int(unit("MainPID")), None, False)
    assert [(device["name"], device["state"]) for device in node["devices"][:2]] == [("rxe0", "up"), ("rxe1", "up")]
    assert (unit("Type"), unit("ActiveState")) == ("notify", "active")
    assert os.stat(f"/proc/{node['pid']}").st_uid == pwd.getpwnam("belay").pw_uid != 0
    assert re.search(r"Seccomp:\s+2", read_proc(node["pid"], "status"))
    assert re.search(r"Overall exposure level.* (OK|SAFE)", run("systemd-analyze", "security", "belayd.service"))
    assert f"2 of {len(os.listdir('/sys/class/infiniband'))} verbs ports are up" in belay("doctor").finish(None).stdout

    CONFIG.write_text(SETTINGS + "[limits]\nendpoints = many\n")
    assert subprocess.run(["systemctl", "reload", "belayd"]).returncode != 0
    wait_until(lambda: f"{CONFIG}, line 5" in journal(), "the journal to name the line")
    CONFIG.write_text(SETTINGS + "[limits]\nendpoints = 2\n")
    run("systemctl", "reload", "belayd")
    wait_until(lambda: "reloaded" in journal(), "the reload")
    assert "allows a user 2 endpoints" in belay("run", "-n", 3, "true").finish(125).stderr
    assert int(unit("MainPID")) == node["pid"]


def newer_package(directory):
    run("dpkg-deb", "--raw-extract", PACKAGE, directory / "newer")
    control = directory / "newer/DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    run("dpkg-deb", "-Znone", "--build", directory / "newer")
    return directory / "newer.deb"


def shared_memory_of(cgroup):
    return int(re.search(r"^shmem (\d+)", Path(f"/sys/fs/cgroup{cgroup}/memory.stat").read_text(), re.MULTILINE)[1])


def assert_job_pays_for_shared_memory():
    assert shared_memory_of(unit("ControlGroup")) == 0
    assert shared_memory_of(read_proc(os.getpid(), "cgroup").split("::")[1].strip()) > 4 << 20


def test_job_outlives_restart_kill_watchdog_and_upgrade_and_pays_for_its_memory(box, belay, tmp_path, full):
    nodes = ["--hosts", "system,rxe1", "--launcher", "./launcher", "--stats", "--node-timeout", "5m"]
    job = belay("run", "-n", 2, "--name", "job", "--dir", "ck", *nodes, program("mpi_windows"))
    job.wait_for_output("step", 3)
    assert_job_pays_for_shared_memory()
    replacements = (
        lambda pid: os.kill(pid, signal.SIGKILL),
        lambda pid: run("systemctl", "restart", "belayd"),
        lambda pid: os.kill(pid, signal.SIGSTOP),
        lambda pid: install(newer_package(tmp_path)),
    )
    for replace in replacements if full else replacements[:1]:
        old = int(unit("MainPID"))
        replace(old)
        wait_until(lambda: int(unit("MainPID")) not in (0, old), "another daemon")
        job.wait_for_output("step", job.stdout.count("step") + 3)
    assert ("Watchdog timeout" in journal()) == full and CONFIG.read_text().startswith(SETTINGS)
    belay("checkpoint", "--all", "--stop", user=0).finish()
    assert traffic(job.finish(75).stderr)["rdma_bytes"] > 0

    restarted = belay("restart", "ck", *nodes, "--driver", "tcp")
    restarted.wait_for_output("step", 4)
    assert_job_pays_for_shared_memory()
    run("systemctl", "restart", "belayd")
    restarted.wait_for_output("step", restarted.stdout.count("step") + 3)
    box.write("stop")
    print("upgraded:", json.dumps([job.stdout, restarted.finish().stdout]))


def test_removing_the_package_stops_the_service():
    run("dpkg", "--no-triggers", "--purge", "belay")
    assert unit("ActiveState") == "inactive"
    assert not any(map(os.path.lexists, ["/run/belay/belayd.sock", "/usr/bin/belayd", CONFIG]))
