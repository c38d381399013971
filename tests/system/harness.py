"""Running Belay as an ordinary user, in a directory and under a daemon of the test's own."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

PREFIX = Path(os.environ["BELAY_TEST_PREFIX"])
BELAY = PREFIX / "bin/belay"
SOURCE = Path(__file__).resolve().parents[2]
NOBODY = 65534
MIB = 1 << 20
GIB = 1 << 30
PATIENCE = int(os.environ.get("BELAY_TEST_PATIENCE", 120))
LOOPBACK_LAUNCHER = """#!/bin/sh
node=$1
shift
BELAY_SOCKET=$BELAY_TEST-$node BELAY_INTERFACE=${BELAY_INTERFACE:-lo} exec "$@"
"""


def program(name):
    return PREFIX / "programs" / name


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.005)
    return result


def traffic(stderr):
    """The counters that --stats prints."""
    line = re.search(r"^belay: traffic:(.*)$", stderr, re.MULTILINE)[1]
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}


def gib_available():
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) / (1 << 20)


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


class Process:
    """A command in the background, with its output in files."""

    def __init__(self, popen, stdout, stderr):
        self.popen = popen
        self.pid = popen.pid
        self._stdout = stdout
        self._stderr = stderr

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def wait_for_output(self, text, count=1):
        def has_come():
            ended = self.popen.poll() is not None
            found = self.stdout.count(text) >= count
            assert found or not ended, f"it ended without {text!r}: {self.stderr}"
            return found

        wait_until(has_come, f"{text!r} in the output")

    def wait_for_more(self, text):
        self.wait_for_output(text, self.stdout.count(text) + 1)

    def finish(self, status=0, timeout=PATIENCE):
        """Waits for its end, and checks the status unless that is None."""
        actual = self.popen.wait(timeout)
        assert status in (None, actual), f"status {actual}\n{self.stdout[-2000:]}\n{self.stderr[-4000:]}"
        self.status = actual
        return self


class Sandbox:
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="belay-test-"))
        self.work = self.root / "work"
        self.temporary = self.root / "tmp"
        self.uid = NOBODY if os.geteuid() == 0 else os.geteuid()
        for directory in (self.root, self.work, self.temporary):
            directory.mkdir(exist_ok=True)
            os.chown(directory, self.uid, -1)
        self.socket = f"@belay-test-{uuid.uuid4().hex}"
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.root),
            "TMPDIR": str(self.temporary),
            "BELAY_SOCKET": self.socket,
            "BELAY_TEST": self.socket,
            "OMP_NUM_THREADS": "1",
            "BELAY_FAN_OUT": "2",  # so that three hosts are enough for a relay
            **{name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")},
        }
        self.started = 0
        self.shared_memory = set(os.listdir("/dev/shm"))

    def spawn(self, *command, env=None, user=None, groups=(), **options):
        self.started += 1
        paths = [self.root / f"{self.started}.{name}" for name in ("out", "err")]
        if os.geteuid() == 0:
            options.update(user=self.uid if user is None else user, group=NOBODY, extra_groups=list(groups))
        with open(paths[0], "wb") as stdout, open(paths[1], "wb") as stderr:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, "cwd": self.work}
            popen = subprocess.Popen(
                [word if isinstance(word, bytes) else str(word) for word in command],
                env={**self.environment, **(env or {})},
                **{**defaults, **options},
            )
        return Process(popen, *paths)

    def spawn_belay(self, *arguments, through=(), **options):
        return self.spawn(*through, BELAY, *arguments, **options)

    def belay(self, *arguments, status=0, **options):
        return self.spawn_belay(*arguments, **options).finish(status)

    def start(self, ranks, *command, options=(), **more):
        """Starts the job "job", with its checkpoints in "ck"."""
        return self.spawn(BELAY, "run", "-n", ranks, "--name", "job", "--dir", "ck", *options, "--", *command, **more)

    def hosts(self, *names):
        """Options for nodes that are private daemons of this sandbox, and meet on loopback."""
        launcher = self.root / "launcher"
        if not launcher.exists():
            launcher.write_text(LOOPBACK_LAUNCHER)
            launcher.chmod(0o755)
        return ["--hosts", ",".join(names), "--launcher", launcher]

    def home_of(self, uid):
        """Options that run a command as another user, in a directory of theirs."""
        home = self.root / f"home-{uid}"
        home.mkdir(exist_ok=True)
        os.chown(home, uid, -1)
        return {"user": uid, "cwd": home, "env": {"HOME": str(home), "TMPDIR": str(home)}}

    def on_node(self, name):
        """The environment in which a tool asks that node's daemon."""
        return {"BELAY_SOCKET": f"{self.socket}-{name}"}

    def restart(self, *options, **more):
        return self.spawn(BELAY, "restart", "ck", *options, **more)

    def forget_finish(self, directory="ck"):
        """So that a job which has run to its end restarts without --force, which would overrule more than that."""
        (self.work / directory / "finished").unlink()

    def rerun(self, *options, **more):
        self.forget_finish()
        return self.restart(*options, **more)

    def mpirun(self, ranks, *command, **options):
        return self.spawn("mpirun.openmpi", "--oversubscribe", "-n", ranks, *command, **options)

    def jobs(self, **options):
        return json.loads(self.belay("status", "--json", **options).stdout)["jobs"]

    def rank_pids(self):
        return [rank["pid"] for rank in wait_until(self.jobs, "the job to start")[0]["ranks"]]

    def generations(self):
        return [entry["generation"] for entry in json.loads(self.belay("list", "ck", "--json").stdout)["generations"]]

    def kill_ranks(self, job):
        for pid in self.rank_pids():
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass  # ckptd was quicker
        job.finish(128 + signal.SIGKILL)

    def write(self, name, text=""):
        path = self.work / name
        with path.open("w") as file:  # by descriptor: a job that waits for the file may remove it at once
            os.fchown(file.fileno(), self.uid, -1)
            file.write(text)
        return path

    def processes(self):
        """The names of all processes that this test has caused, by pid."""
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        marker = f"BELAY_TEST={self.socket}"
        return {pid: read_proc(pid, "comm").strip() for pid in pids if marker in read_proc(pid, "environ")}

    def pids_of(self, name):
        return [pid for pid, comm in self.processes().items() if comm == name]

    def pid_of(self, name):
        return wait_until(lambda: self.pids_of(name), name)[0]

    def pid_on(self, node, name):
        marker = f"BELAY_SOCKET={self.socket}-{node}\0"
        return next(pid for pid in self.pids_of(name) if marker in read_proc(pid, "environ"))

    @staticmethod
    def wait_until_it_catches(process, number):
        def catches():
            return int(re.search(r"SigCgt:\s+(\w+)", read_proc(process.pid, "status"))[1], 16) >> (number - 1) & 1

        wait_until(catches, f"a handler for signal {number}")

    def assert_no_litter(self):
        """What tests beside this one have put into /dev/shm goes when they end."""
        new = set(os.listdir("/dev/shm")) - self.shared_memory
        wait_until(lambda: not new & set(os.listdir("/dev/shm")), f"{new} to leave /dev/shm")
        assert os.listdir(self.temporary) == []

    def close(self, expect_quiet):
        """Returns the processes that outlived the test, which it kills."""
        deadline = time.monotonic() + (10 if expect_quiet else 0)
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.01)
        for pid in left:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        if expect_quiet or "BELAY_TEST_KEEP" not in os.environ:
            shutil.rmtree(self.root, ignore_errors=True)
        return left
