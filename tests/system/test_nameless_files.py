"""A file that is held open after it has lost its name still has a path, which may come to lead to another."""

import pytest
from trees import PUPPET, change_and_kill, gate, restart_and_hold, run_to_end, snapshot

# The first checkpoint's log keeps a link to it, so it does not look removed.
LOST_EARLIER = ["sh mkdir d; echo old and long >d/a", "save", "open r+ d/a", "sh rm -r d"]
CASES = {
    "its directory's successor is renamed": ([*LOST_EARLIER, "sh mkdir d"], ["sh mv d e", "put new"]),
    "and has a file of that name": ([*LOST_EARLIER, "sh mkdir d; echo other >d/a"], ["sh mv d e", "put new"]),
    "which is changed too": (
        [*LOST_EARLIER, "sh mkdir d; echo other >d/a"],
        ["sh mv d e", "put new", "sh echo more >>e/a"],
    ),
    "its directory is replaced": (
        ["sh mkdir d e; echo old >d/a", "open r+ d/a"],
        ["sh rm d/a; mv -T e d", "put new"],
    ),
    "and the one above that": (
        ["sh mkdir -p d/e f; echo old >d/e/a", "open r+ d/e/a"],
        ["sh rm -r d; mv f d", "put new"],
    ),
}


@pytest.mark.parametrize("nodes", ["", "ab"])
@pytest.mark.parametrize("case", CASES)
def test_write_to_a_removed_file_is_undone_there_and_nowhere_else(box, case, nodes):
    """On two nodes, the names are changed by the one that does not hold the file."""
    ranks = len(nodes) or 1

    def cast(verbs):
        parts = [verb if verb == "save" else f"{ranks - 1 if verb[:2] == 'sh' else 0}:{verb}" for verb in verbs]
        return [word for part in parts for word in (part, "meet")]

    before, after = map(cast, CASES[case])
    hosts = box.hosts(*nodes) if nodes else []
    then = change_and_kill(box, before, after, ranks=ranks, options=hosts)
    newest = max(box.generations())
    job = restart_and_hold(box, *hosts, "--generation", newest, ranks=ranks)
    assert snapshot(box.work) == then
    run_to_end(box, job)


def test_empty_file_whose_name_a_new_one_has_taken_is_not_new(box):
    script = ["sh echo old >a", "open r+ a", "save", *gate(box, "1"), "save", *gate(box, "saved"), "sh : >a", "save"]
    job = box.start(1, PUPPET, *script, "sh rm a; : >a", "put new", *gate(box, "changed"))
    gates = [box.root / "1", box.root / "saved"]
    for path in gates:
        path.touch()
    job.wait_for_output("at changed")
    box.kill_ranks(job)
    for path in gates:
        path.unlink()
    job = box.restart("--generation", 1)
    job.wait_for_output("at 1")
    box.kill_ranks(job)
    job = restart_and_hold(box, "--generation", 2)
    assert (box.work / "a").read_text() == "old\n"
    run_to_end(box, job)


def test_empty_file_that_another_node_has_put_in_a_new_ones_place_is_not_new(box):
    after = ["0:sh : >new", "meet", "1:sh mv old new", "meet", "0:sh echo more >>new"]
    then = change_and_kill(box, ["0:sh : >old"], after, ranks=2, options=box.hosts("a", "b"))
    job = restart_and_hold(box, ranks=2)
    assert snapshot(box.work) == then
    run_to_end(box, job)
