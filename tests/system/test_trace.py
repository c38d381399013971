"""`belay run --trace`, which is also the test of the interposition table."""

import json
from collections import Counter

from harness import program
from recovering import finish_race, kill_and_see_replayed, start_race, wait_for_new_steps


def assert_trace_is_whole(path, ranks, steps):
    """mpi_race sends one message to each rank in each step, with the step for a tag."""
    events = json.loads(path.read_text())["traceEvents"]
    assert [event["args"]["name"] for event in events if event["ph"] == "M"] == [f"rank {n}" for n in range(ranks)]
    messages = {"send": Counter(), "receive": Counter()}
    for event in (event for event in events if event["name"] in messages and event["ph"] != "e"):
        ends = (event["pid"] - 1, event["args"]["peer"])
        key = (ends if event["name"] == "send" else ends[::-1], event["args"]["tag"], event["args"]["bytes"])
        messages[event["name"]][key] += 1
    assert messages["send"] == messages["receive"] and sum(messages["send"].values()) == ranks * ranks * steps
    phases = Counter((event["name"], event["ph"]) for event in events)
    assert phases["alltoall", "b"] == phases["alltoall", "e"] == ranks * steps // 20
    assert phases["probe", "i"] > 0 and phases["group", "i"] >= ranks
    return events


def test_trace_has_every_message_at_both_ends(box):
    box.write("stop")
    box.start(3, program("mpi_race"), options=["--trace", *box.hosts("a", "b")]).finish()
    assert_trace_is_whole(box.work / "job.trace.json", 3, 20)
    assert not (box.work / "job.trace.json.parts").exists()


def test_trace_goes_on_across_a_restart_and_a_replay(box):
    job = start_race(box, 2, "--trace=a trace.json", "--recovery", "replay", habit="rest")
    assert "trace: " in box.belay("dump", "job").stdout
    box.belay("checkpoint", "job", "--stop")
    job.finish(75)
    assert json.loads((box.work / "a trace.json").read_text())["traceEvents"]
    job = box.restart()
    wait_for_new_steps(job)
    kill_and_see_replayed(job, box.rank_pids()[1])
    last = finish_race(box, job, 2)
    assert any(event["name"] == "restart" for event in assert_trace_is_whole(box.work / "a trace.json", 2, last))


def test_trace_that_cannot_be_written_is_refused_at_the_start(box):
    assert "--trace: cannot make /nowhere/t.parts" in box.belay("run", "--trace=/nowhere/t", "true", status=125).stderr
