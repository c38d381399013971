"""libbelay-coll and mca_coll_belay. Most of the checks are in the programs."""

import re
import subprocess

import pytest
from harness import PREFIX, SOURCE, gib_available, program
from mpis import own_launcher
from network import assert_passes_through_moves

NATIVE = program("api_collectives")
MPI = program("mpi_collectives")
TIMERS = {"OMPI_MCA_coll_belay_timers": "1"}

SCENARIOS = """long_buffers many_outstanding plans_run_again_in_any_order bcast_between_groups ids_can_be_used_again
finishes_while_nobody_calls own_code_runs_only_inside_calls threads bad_arguments_are_named_and_do_nothing""".split()

MPI_SCENARIOS = """derived_types user_operation_on_a_type_with_gaps signs_pairs_and_fortran_types
receivers_may_give_more_room finishes_while_nobody_calls other_components_advance_during_a_wait
communicators_come_and_go""".split()


def placed(box, nodes):
    return box.hosts(*nodes) if len(nodes) > 1 else []


def passes(box, ranks, nodes, *command, **more):
    job = box.start(ranks, *command, options=placed(box, nodes), **more).finish()
    assert job.stdout.count("passed\n") == ranks
    return job


def seed(dice):
    return dice.randrange(1 << 32)


def calls(stderr, kind, rank=0):
    return int(re.search(rf"^belay: rank {rank}: {kind} +calls=(\d+)", stderr, re.MULTILINE)[1])


@pytest.mark.parametrize("nodes", ["a", "abc"])
def test_every_kind_and_root_matches_the_serial_reference_for_1_to_17_ranks(box, dice, nodes):
    passes(box, 17, nodes, NATIVE, "every_size_kind_and_root", seed(dice))


@pytest.mark.parametrize("ranks, nodes", [(2, "a"), (5, "a"), (4, "ab")])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_library(box, dice, scenario, ranks, nodes):
    passes(box, ranks, nodes, NATIVE, scenario, seed(dice))


def test_collectives_finish_by_themselves_with_attach_denied(box, dice):
    passes(box, 3, "a", program("deny_attach"), "both", NATIVE, "finishes_while_nobody_calls", seed(dice))


def test_service_thread_rests_during_blocking_calls(box):
    passes(box, 2, "a", NATIVE, "service_thread_rests_during_blocking_calls")


@pytest.mark.slow
@pytest.mark.hungry
def test_counts_beyond_two_to_the_31(box, full):
    if gib_available() < (10 if full else 5):
        pytest.skip("it needs 5 GiB of memory, or 10 with --full")
    passes(box, 2, "a", NATIVE, "counts_beyond_two_to_the_31", 32 if full else 31)


@pytest.mark.parametrize("nodes", ["a", "abc"])
@pytest.mark.parametrize("kind_and_size", range(10))
def test_ended_member_gives_every_rank_an_error_that_names_it(box, dice, kind_and_size, nodes):
    job = box.start(7, NATIVE, "last_member_ends", 10 * seed(dice) + kind_and_size, options=placed(box, nodes))
    assert job.finish().stdout == "passed\n" * 6


def test_mismatched_calls_fail_on_every_rank(box):
    passes(box, 4, "a", NATIVE, "mismatched_calls_fail_everywhere")
    assert "another count" in passes(box, 4, "a", MPI, "mismatched_counts_are_an_error").stderr


def test_job_ends_cleanly_after_a_failed_communicator_was_copied(box):
    passes(box, 3, "a", MPI, "failed_communicator_cannot_be_copied_and_finalizes")


@pytest.mark.parametrize("ranks, nodes", [(3, "a"), (6, "ab")])
@pytest.mark.sampled
def test_whole_buffers_end_as_under_open_mpis_own_collectives(box, ranks, nodes):
    def digests(job):
        job.finish()
        lines = [(rank, line) for rank in range(ranks) for line in (box.work / f"buffers.{rank}").open()]
        return {(rank, line.split(":")[0]): line.split(":")[1] for rank, line in lines}

    theirs = digests(box.spawn(*own_launcher("openmpi4", ranks), program("mpi_buffers")))
    ours = digests(box.start(ranks, program("mpi_buffers"), options=placed(box, nodes)))
    assert len(ours) == len(theirs) >= 400 * ranks
    assert [key for key in ours if ours[key] != theirs[key]] == []


def test_timers_are_reset_and_printed(box):
    (line,) = passes(box, 2, "a", NATIVE, "timers").stderr.splitlines()
    total, mean, longest = map(float, re.findall(r"=([\d.]+)", line)[1:])
    assert calls(line, "barrier") == 3
    assert mean == pytest.approx(total / 3 * 1e6, abs=1) and longest >= mean > 0


@pytest.mark.parametrize("before, after", [("a", "abc"), ("ab", "a")])
def test_collectives_that_were_halfway_finish_after_a_move(box, dice, before, after):
    job = box.start(6, NATIVE, "held_halfway", seed(dice), options=box.hosts(*before))
    job.wait_for_output("halfway", 6)
    assert re.search(r"\w+ on group 0: step \d+ of \d+", box.belay("dump", "job", env=box.on_node("a")).stdout)
    box.belay("checkpoint", "job", "--stop", env=box.on_node("a"))
    job.finish(75)
    box.write("go")
    assert box.restart(*box.hosts(*after)).finish().stdout == "passed\n" * 6


def test_checkpoints_and_moves_at_any_moment_change_no_result(box, dice, full):
    assert_passes_through_moves(box, NATIVE, seed(dice), 10 if full else 1)


@pytest.mark.parametrize("ranks, nodes", [(2, "a"), (5, "ab")])
@pytest.mark.parametrize("scenario", MPI_SCENARIOS)
def test_mpi(box, scenario, ranks, nodes):
    passes(box, ranks, nodes, MPI, scenario)


def test_rounding_is_the_same_wherever_ranks_run_and_after_a_move_halfway(box):
    def digests(job):
        return sorted(re.findall(r"digest.*", job.finish().stdout))

    job = box.start(7, MPI, "sums_held_halfway", options=box.hosts("a", "b"))
    job.wait_for_output("halfway", 7)
    box.belay("checkpoint", "job", "--stop", env=box.on_node("a"))
    job.finish(75)
    box.write("go")
    moved = digests(box.restart(*box.hosts("a:1", "b:2", "c:4")))
    assert len(moved) == 7
    assert moved == digests(box.belay("run", "-n", 7, "--dir", "other", MPI, "sums_held_halfway"))


def test_belay_run_turns_the_component_on_and_a_user_can_turn_it_off(box):
    assert calls(passes(box, 2, "a", MPI, "derived_types", env=TIMERS).stderr, "allgatherv", rank=1) == 1
    assert passes(box, 2, "a", MPI, "derived_types", env={**TIMERS, "OMPI_MCA_coll": "^belay"}).stderr == ""


def test_example_in_the_manual_builds_and_runs(box):
    box.write("sum.c", re.search(r"```c\n(.*?)```", (SOURCE / "docs/collectives.md").read_text(), re.DOTALL)[1])
    build = "cc -std=c11 -pedantic -Wall -Wextra -Werror sum.c $(pkg-config --cflags --libs belay-coll) -o sum"
    box.spawn("sh", "-c", build, env={"PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}).finish()
    assert box.belay("run", "-n", 3, "./sum").stdout == "there are 3 ranks\n" * 3


def test_library_exports_what_its_header_declares():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", PREFIX / "lib/libbelay-coll.so.1"], text=True)
    exported = {line.split()[2] for line in listing.splitlines() if line.split()[1] != "A"}
    declared = re.findall(r"^\w.*?(belay_\w+)\(", (PREFIX / "include/belay/coll.h").read_text(), re.MULTILINE)
    public = {name for name in exported if not name.endswith("@BELAY_PRIVATE")}
    assert public == {f"{name}@@BELAY_COLL_1.0" for name in declared}
