"""As many ranks and nodes as one machine holds. With -n 0 -s, it prints what each step costs."""

import os
import signal
import time

import harness
import pytest
from harness import gib_available, program

RINGS = 16  # with the default, 2,500 ranks would need 17 GiB for their rings alone


@pytest.mark.hungry
@pytest.mark.parametrize("ranks, nodes", [(60, 6), (250, 26), pytest.param(2500, 256, marks=pytest.mark.alone)])
def test_start_all_to_all_checkpoint_kill_and_restart(box, request, monkeypatch, ranks, nodes):
    if ranks > 60 and not request.config.getoption("--full"):
        pytest.skip("it takes minutes and most of the memory, so it runs with --full")
    if gib_available() < ranks * 0.007:
        pytest.skip(f"it needs {ranks * 0.007:.0f} GiB")
    monkeypatch.setattr(harness, "PATIENCE", harness.PATIENCE + ranks)
    del box.environment["BELAY_FAN_OUT"]
    hosts = [*box.hosts(*(f"n{index}" for index in range(nodes))), "--node-timeout", "10m"]
    at_rest, began = gib_available(), time.monotonic()

    def report(step):
        nonlocal began
        took, used = time.monotonic() - began, at_rest - gib_available()
        print(f"{ranks} ranks, {step}: {took:.1f} s; {took / ranks * 1e3:.1f} ms, {used / ranks * 1024:.1f} MiB each")
        began = time.monotonic()

    job = box.start(ranks, program("api_peers"), "steps", options=hosts, env={"BELAY_RINGS": str(RINGS)})
    job.wait_for_output("round 0\n")
    report("start")
    box.write("go1")
    job.wait_for_output("round 1\n")
    report("all-to-all")
    box.spawn_belay("checkpoint", "ck").finish(timeout=harness.PATIENCE)
    report(f"checkpoint, in {sum(len(names) for _, _, names in os.walk(box.work / 'ck'))} files")
    os.kill(box.pid_of("api_peers"), signal.SIGKILL)
    job.finish(128 + signal.SIGKILL, timeout=harness.PATIENCE)
    report("kill")
    box.write("stop" if ranks > 60 else "go2")
    job = box.restart(*hosts)
    if ranks <= 60:  # the others would only repeat their longest step
        job.wait_for_output("round 2\n")
        box.write("stop")
    assert job.finish(timeout=harness.PATIENCE).stdout.endswith("passed\n")
    report("restart and end")
