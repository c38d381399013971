"""What the tests of several nodes share: network namespaces, cutting links, and checking a moved job's result."""

import ctypes
import json
import os
import socket
import subprocess
import uuid
from pathlib import Path

from harness import program, wait_until

PIDFD_GETFD = 438


class Cluster:
    """Namespaces on one switch, which has a namespace of its own. They have no other way out."""

    def __init__(self):
        self.prefix = f"belay{uuid.uuid4().hex[:6]}"
        self.switch = f"{self.prefix}-switch"
        self.made = []

    def _add_namespace(self, name):
        subprocess.run(["ip", "netns", "add", name], check=True)
        self.made.append(name)

    @staticmethod
    def _ip(namespace, *commands):
        subprocess.run(["ip", "-n", namespace, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def build(self, count, slow_network=False):
        self._add_namespace(self.switch)
        self._ip(self.switch, "link add fabric type bridge", "link set fabric up")
        self.nodes = [f"{self.prefix}-{index}" for index in range(count)]
        for index, node in enumerate(self.nodes):
            self._add_namespace(node)
            if slow_network:
                self._add_slow_network(node, index)
            port = f"port{index}"
            self._ip(self.switch, f"link add {port} type veth peer eth0 netns {node}")
            self._ip(self.switch, f"link set {port} master fabric up")
            self._ip(node, "link set lo up", f"addr add 10.78.0.{index + 1}/24 dev eth0", "link set eth0 up")

    def _add_slow_network(self, node, index):
        """Between two nodes. Each lists it first, as a management network often is. A tunnel tells no speed."""
        tunnel = f"link add admin type vxlan id 1 dstport 4789 remote 10.78.0.{2 - index}"
        self._ip(node, tunnel, f"addr add 10.79.0.{index + 1}/24 dev admin", "link set admin up")

    def add_second_network(self):
        """As fast as the first, on a switch of its own."""
        self._ip(self.switch, "link add second type bridge", "link set second up")
        for index, node in enumerate(self.nodes):
            self._ip(self.switch, f"link add other{index} type veth peer eth1 netns {node}")
            self._ip(self.switch, f"link set other{index} master second up")
            self._ip(node, f"addr add 10.80.0.{index + 1}/24 dev eth1", "link set eth1 up")

    def hosts(self, *indexes):
        return ["--hosts", ",".join(self.nodes[index] for index in indexes), "--launcher", "ip netns exec"]

    def cut(self, index):
        """Silently: the node's own interface stays up."""
        self._ip(self.switch, f"link set port{index} nomaster")

    def part(self, one, other, verb="replace"):
        """Only those two cannot reach each other, and neither is told."""
        for here, there in ((one, other), (other, one)):
            self._ip(self.nodes[here], f"neigh {verb} 10.78.0.{there + 1} lladdr 02:00:00:00:00:01 dev eth0")

    def heal(self, index):
        self._ip(self.switch, f"link set port{index} master fabric")

    def close(self):
        for name in self.made:
            subprocess.run(["ip", "netns", "delete", name], check=True)


def descriptors(pid):
    """Each descriptor's number and what it is."""
    found = {}
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        try:
            found[int(entry.name)] = os.readlink(entry)
        except FileNotFoundError:
            pass
    return found


def tcp_sockets(pid):
    """Copies of the TCP sockets of a process that the test has started."""
    process = os.pidfd_open(pid)
    numbers = [number for number, target in descriptors(pid).items() if target.startswith("socket:")]
    copies = [ctypes.CDLL(None).syscall(PIDFD_GETFD, process, number, 0) for number in numbers]
    os.close(process)
    for copy in (fd for fd in copies if fd >= 0):
        try:
            borrowed = socket.socket(fileno=copy)
        except OSError:
            os.close(copy)  # the number had been given to something else
            continue
        with borrowed:
            if borrowed.family in (socket.AF_INET, socket.AF_INET6):
                yield borrowed


def is_listening(borrowed):
    return borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)


def break_connections(pid):
    for borrowed in tcp_sockets(pid):
        try:
            if not is_listening(borrowed):
                borrowed.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass  # it had broken already


def links_of(box, node):
    status = box.belay("status", "--json", status=None, env=box.on_node(node))
    nodes = json.loads(status.stdout)["nodes"] if status.status == 0 else []
    return nodes[0]["links"] if nodes else []


def lanes_on(box, node):
    return sum(link["lanes"] for link in links_of(box, node))


def await_lanes(box, node, count):
    wait_until(lambda: lanes_on(box, node) == count, f"{count} lanes on {node}")


def start_on_lanes(box, ranks, *command, node, lanes, env=None, **more):
    """A program of tests/programs/native.h, which begins its work once that node has its lanes."""
    job = box.start(ranks, *command, env={"TALK_UNTIL": "go", **(env or {})}, **more)
    wait_until(lambda: lanes_on(box, node) == lanes or job.popen.poll() is not None, f"{lanes} lanes on {node}")
    assert job.popen.poll() is None, job.stderr
    box.write("go")
    return job


def assert_windows_as_unbroken(box, ranks, outputs):
    """Each run of mpi_windows in `outputs` agrees with a run under mpirun, and together they leave no step out."""
    lines = {line for output in outputs for line in output.splitlines(keepends=True) if line.endswith("\n")}
    last = max(int(line.split()[1]) for line in lines)
    unbroken = box.mpirun(ranks, program("mpi_windows"), last).finish(timeout=900).stdout
    assert lines == set(unbroken.splitlines(keepends=True))


def assert_passes_through_moves(box, native_program, seed, rounds):
    job = box.start(5, native_program, "busy_until_stopped", seed, options=box.hosts("a", "b"))
    for nodes in ["a", "abc", "ab"] * rounds:
        job.wait_for_output("round")
        box.belay("checkpoint", "job", env=box.on_node("a"))
        box.belay("checkpoint", "job", "--stop", env=box.on_node("a"))
        job.finish(75)
        job = box.restart(*box.hosts(*nodes))
    box.write("stop")
    assert job.finish().stdout.count("passed\n") == 5
