"""The verbs driver on Soft-RoCE. tests/system/test_drivers.py runs this file in the guest, where all is slow."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import time

import pytest
from harness import program, read_proc, traffic, wait_until
from network import await_lanes, descriptors, links_of, start_on_lanes
from test_api import MEMORY_SCENARIOS, MESSAGE_SCENARIOS

HEAP_BYTES = (5 << 20) + 3
ROCE_PORT = (4791).to_bytes(2, "big")
LAUNCHER = """#!/bin/sh
node=$1
shift
BELAY_SOCKET=$BELAY_TEST-$node BELAY_INTERFACE=lo BELAY_DEVICE=$(echo "$node" | tr . ,) exec "$@"
"""
SMALL_RXM = {"FI_OFI_RXM_USE_SRX": "0", "FI_OFI_RXM_MSG_RX_SIZE": "32", "FI_OFI_RXM_MSG_TX_SIZE": "32"}
SMALL_RXM["FI_UNIVERSE_SIZE"] = "2"  # Soft-RoCE's completion queues are short


def hosts(box, *names):
    """Each is named after its devices."""
    launcher = box.write("launcher", LAUNCHER)
    launcher.chmod(0o755)
    return ["--hosts", ",".join(names), "--launcher", launcher, "--stats", "--node-timeout", "2m"]


@pytest.fixture
def nodes(box):
    return hosts(box, "rxe0", "rxe1")


def run(command):
    subprocess.run(command, shell=True, check=True)


@pytest.fixture(scope="module")
def second_fabric():
    """rxe2 and rxe3, which reach only each other."""
    run("ip link add veth2 mtu 4200 type veth peer name veth3 mtu 4200")
    for index in (2, 3):
        run(f"sysctl -qw net.ipv4.conf.veth{index}.accept_local=1 net.ipv6.conf.veth{index}.disable_ipv6=1")
        run(f"ip addr add 10.77.1.{index}/24 dev veth{index} && ip link set veth{index} up")
        run(f"rdma link add rxe{index} type rxe netdev veth{index}")
    run("chmod 666 /dev/infiniband/*")
    yield
    run("ip link set veth2 down; ip link set veth3 down")  # Soft-RoCE never lets go of one that it has used


def connected_devices(pid):
    """The kernel lists a queue pair under the thread that made it."""
    listing = subprocess.check_output(["rdma", "resource", "show", "qp"], text=True)
    pairs = re.findall(r"link (\w+)/1 .* state RTS .* pid (\d+)", listing)
    return {device for device, thread in pairs if os.path.exists(f"/proc/{pid}/task/{thread}")}


def memlock(mib):
    return lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (mib << 20, mib << 20))


ROOMY = {"preexec_fn": memlock(256)}


def has_device_open(pid):
    return any("/infiniband/" in text for text in (*descriptors(pid).values(), read_proc(pid, "maps")))


def test_conformance(box):
    assert box.spawn(program("driver_conformance"), "verbs", "rxe0", "rxe1").finish().stdout.count("passed") == 11


def test_libfabric_conforms_and_carries_a_job_over_its_verbs_provider(box, nodes):
    settings = {"BELAY_PROVIDER": "verbs", **SMALL_RXM}
    conformance = box.spawn(program("driver_conformance"), "libfabric", "rxe0", "rxe1", env=settings, **ROOMY)
    assert conformance.finish().stdout.count("passed") == 11
    options = [*nodes, "--driver", "libfabric"]
    job = box.start(2, program("api_network"), "heap_to_heap", options=options, env=settings, **ROOMY)
    assert traffic(job.finish().stderr)["heap_bytes"] == 4 * HEAP_BYTES


def test_lane_moves_the_heap_by_rdma_with_no_daemon_and_a_child_has_no_device(box, nodes):
    job = start_on_lanes(box, 2, program("api_network"), "forks", options=nodes, node="rxe0", lanes=1, **ROOMY)
    job.wait_for_output("forked", 2)
    assert [link["accessed_bytes"] for node in ("rxe0", "rxe1") for link in links_of(box, node)] == [0, 0]
    assert list(map(connected_devices, box.rank_pids())) == [{"rxe0"}, {"rxe1"}]
    assert not any(map(has_device_open, re.findall(r"forked (\d+)", job.stdout)))
    box.write("leave")
    counters = traffic(job.finish().stderr)
    assert counters["heap_bytes"] == counters["rdma_bytes"] == 4 * HEAP_BYTES and counters["lanes"] == 1
    assert counters["staged_bytes"] == counters["socket_bytes"] == 0


def test_interface_keeps_its_promises_on_a_lane(box, nodes, full):
    cases = [("api_memory", "put_and_get_while_target_computes")]
    if full:
        cases += [("api_network", "burst_leaves_while_its_sender_computes"), ("api_network", "last_words_arrive")]
        cases += [("api_network", "accesses_keep_their_order"), ("api_network", "heap_is_freed_and_made_again")]
        cases += [("api_messages", each) for each in MESSAGE_SCENARIOS]
        cases += [("api_memory", each) for each in MEMORY_SCENARIOS]
    for name, scenario in cases:
        job = start_on_lanes(box, 2, program(name), scenario, options=nodes, node="rxe0", lanes=1, **ROOMY)
        assert "passed" in job.finish().stdout and traffic(job.stderr)["socket_bytes"] == 0
        (box.work / "go").unlink()


def test_no_cpu_copies_between_heaps_even_with_little_memlock(box, nodes):
    settings = {"BELAY_DEVICE_PORT": "1", "BELAY_GID_INDEX": "1", "BELAY_PKEY": "0xffff", "BELAY_SERVICE_LEVEL": "0"}
    job = box.start(2, program("api_network"), "heap_to_heap", options=nodes, env=settings, preexec_fn=memlock(8))
    counters = traffic(job.finish().stderr)
    assert counters["heap_bytes"] == 4 * HEAP_BYTES <= counters["rdma_bytes"] and counters["link_resets"] == 0
    assert counters["staged_bytes"] == counters["stream_bytes"] == counters["socket_bytes"] == 0
    assert counters["relayed_bytes"] < 100


def test_daemon_with_no_memlock_limit_takes_only_the_buffers_that_it_uses(box, nodes):
    """It counts against a job's cgroup. Its pool could grow to 153 MiB."""
    assert resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    job = start_on_lanes(box, 2, program("api_network"), "forks", options=nodes, node="rxe0", lanes=1)
    job.wait_for_output("forked", 2)
    peaks = [int(re.search(r"VmHWM:\s*(\d+)", read_proc(pid, "status"))[1]) for pid in box.pids_of("belayd")]
    assert 4 << 10 < max(peaks) < 48 << 10, peaks
    box.write("leave")
    job.finish()


def test_low_memlock_gives_the_limit_the_need_and_the_fix(box, nodes):
    message = box.start(2, "true", options=nodes, preexec_fn=memlock(1)).finish(125).stderr
    assert re.search(r"may lock 1024 KiB of memory \(ulimit -l\), and verbs needs \d+ KiB; raise memlock", message)


def test_partition_that_the_port_lacks_is_named(box, nodes):
    job = box.start(2, "true", options=[*nodes, "--driver", "verbs"], env={"BELAY_PKEY": "0x8123"})
    assert "port 1 of rxe0 is not in partition 0x8123" in job.finish(125).stderr


def pages_by_node(line):
    return {int(node) for node in re.findall(r" N(\d+)=", line)}


def check_placement(box, pids):
    for node, pid in enumerate(pids):
        heap = [line for line in read_proc(pid, "numa_maps").splitlines() if "belay-heap" in line]
        assert set().union(*map(pages_by_node, heap)) == {node}
    daemon = box.pid_on("rxe0", "belayd")
    assert has_device_open(daemon)
    (buffers,) = [line for line in read_proc(daemon, "numa_maps").splitlines() if " anon=" in line and ":1 " in line]
    assert pages_by_node(buffers) == {1}


def next_roce_packet(source):
    """The IP header of the next one that comes to rxe1 from there."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind(("veth1", 0x800))
        tap.settimeout(60)
        while (packet := tap.recv(24))[12:16] != socket.inet_aton(source) or packet[22:] != ROCE_PORT:
            pass
    return packet


def test_mpi_job_survives_a_new_address_and_port_down_and_moves_between_verbs_and_tcp(box, nodes):
    settings = {"BELAY_NUMA_NODE": "1", "BELAY_TRAFFIC_CLASS": "106"}
    job = box.start(2, program("mpi_windows"), options=[*nodes, "--driver", "verbs"], env=settings, **ROOMY)
    job.wait_for_output("step", 3)
    check_placement(box, box.rank_pids())
    assert next_roce_packet("10.77.0.1")[1] == 106
    for address, old in (("10.77.0.3", "10.77.0.1"), ("10.77.0.1", "10.77.0.3")):
        change = f"addr del {old}/24 dev veth0\naddr add {address}/24 dev veth0"
        subprocess.run(["ip", "-batch", "-"], input=change, text=True, check=True)
        next_roce_packet(address)
        job.wait_for_more("step")
    daemon = box.pid_on("rxe0", "belayd")
    wait_until(lambda: connected_devices(daemon), "a queue pair")
    subprocess.run(["ip", "link", "set", "veth0", "down"], check=True)
    wait_until(lambda: not connected_devices(daemon), "the queue pair to fail")
    subprocess.run(["ip", "link", "set", "veth0", "up"], check=True)
    job.wait_for_output("step", job.stdout.count("step") + 3)
    box.belay("checkpoint", "job", "--stop")
    counters = traffic(job.finish(75).stderr)
    assert counters["link_resets"] > 0 and counters["rdma_bytes"] > 0 == counters["socket_bytes"]

    outputs = [job.stdout]
    for driver, used, unused in (("tcp", "socket_bytes", "rdma_bytes"), ("verbs", "rdma_bytes", "socket_bytes")):
        job = box.restart(*nodes, "--driver", driver, **ROOMY)
        job.wait_for_output("step", 4)
        await_lanes(box, "rxe0", 1)
        assert list(map(has_device_open, box.rank_pids())) == [driver == "verbs"] * 2
        if driver == "tcp":
            box.belay("checkpoint", "job", "--stop")
        else:
            box.belay("migrate", "job", "--from", "rxe1", "--to", "rxe1.rxe1")
            job.wait_for_output("step", job.stdout.count("step") + 2)
            await_lanes(box, "rxe0", 1)
            box.write("stop")
        counters = traffic(job.finish(75 if driver == "tcp" else 0).stderr)
        assert counters[used] > 0 == counters[unused]
        outputs.append(job.stdout)
    print("moved:", json.dumps(outputs))  # mpirun is too slow here, so the host compares them


def test_chaos_with_lanes_and_a_restart_on_devices_that_have_swapped_names(box, nodes, dice, full):
    def flap():
        port = dice.choice(["veth0", "veth1"])
        run(f"ip link set {port} down; sleep {dice.random()}; ip link set {port} up")

    def lose():
        run(f"tc qdisc add dev veth0 root netem loss 100%; sleep {2 * dice.random()}; tc qdisc del dev veth0 root")

    def kill_a_daemon():
        os.kill(dice.choice(box.pids_of("belayd")), signal.SIGKILL)

    def swap_names():
        run("rdma dev set rxe0 name spare && rdma dev set rxe1 name rxe0 && rdma dev set spare name rxe1")

    def survive(job):
        faults = [flap, lose, kill_a_daemon, lambda: box.belay("checkpoint", "ck")] * (10 if full else 1)
        for fault in dice.sample(faults, len(faults) if full else 1):
            await_lanes(box, "rxe0", 1)
            time.sleep(dice.uniform(0, 0.2))
            fault()
            job.wait_for_output("step", job.stdout.count("step") + 2)

    first = box.start(2, program("mpi_windows"), options=[*nodes, "--driver", "verbs"], **ROOMY)
    survive(first)
    box.belay("checkpoint", "ck", "--stop")
    first.finish(75)
    swap_names()
    try:
        second = box.restart(*nodes, "--driver", "verbs", **ROOMY)
        await_lanes(box, "rxe0", 1)
        assert list(map(connected_devices, box.rank_pids())) == [{"rxe0"}, {"rxe1"}]
        survive(second)
        box.write("stop")
        second.finish()
    finally:
        swap_names()
    print("shaken:", json.dumps([first.stdout, second.stdout]))


def test_two_ports_share_the_traffic_and_one_stands_in_for_the_other_and_then_tcp(box, second_fabric, full):
    def settles_on(devices, driver):
        def is_there():
            links = [(link["driver"], link["state"]) for link in links_of(box, "rxe0.rxe2")]
            return connected_devices(daemon) == devices and links == [(driver, "up")]

        wait_until(is_there, f"the links to be on {devices}")
        job.wait_for_output("stepped", job.stdout.count("stepped") + 1)

    job = box.start(4, program("api_memory"), "churn", options=hosts(box, "rxe0.rxe2", "rxe1.rxe3"), **ROOMY)
    job.wait_for_output("stepped")
    daemon = box.pid_on("rxe0.rxe2", "belayd")
    settles_on({"rxe0", "rxe2"}, "verbs")
    run("ip link set veth2 down")
    settles_on({"rxe0"}, "verbs")
    try:
        if full:
            run("ip link set veth0 down")
            settles_on(set(), "tcp")
    finally:
        run("ip link set veth0 up; ip link set veth2 up")
    if full:
        settles_on({"rxe0", "rxe2"}, "verbs")
    box.write("stop")
    assert job.finish().stdout.count("passed") == 4


def test_ports_that_are_up_and_cannot_reach_each_other_give_way_to_tcp(box, second_fabric):
    job = box.start(2, program("api_network"), "heap_to_heap", options=hosts(box, "rxe0", "rxe3"), **ROOMY).finish()
    assert traffic(job.stderr)["socket_bytes"] >= 4 * HEAP_BYTES and traffic(job.stderr)["rdma_bytes"] == 0
