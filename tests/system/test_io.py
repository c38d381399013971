"""libbelay-io and mca_fcoll_belay. Most of the checks are in the programs."""

import array
import re
import shutil
import subprocess

import pytest
from harness import PREFIX, SOURCE, gib_available, program
from network import assert_passes_through_moves
from test_collectives import passes, placed, seed

NATIVE = program("api_io")
MPI = program("mpi_io")
COUNTS = {"OMPI_MCA_fcoll_belay_counts": "1"}
INTS_PER_RANK = 4_000_000

SCENARIOS = """shuffle_goes_on_during_a_write_and_stops_at_the_buffer large_pieces_skip_the_shuffle
memory_is_bounded_by_the_buffer far_apart_pieces_cost_no_empty_cycles ranges_are_locked_on_request
accesses_finish_in_order_while_nobody_calls one_aggregators_error_is_everyones
one_members_bad_call_fails_everywhere_and_does_nothing read_ends_in_the_middle_of_a_piece""".split()

MPI_SCENARIOS = """random_types every_form_moves_the_pointer read_past_the_end_has_a_true_count
external32_and_atomic_mode files_come_and_go""".split()


def counts(job, path):
    """The bytes that took this path, for each rank and file."""
    lines = re.findall(rf"^belay: rank (\d+):.* {path}=(\d+)", job.stderr, re.MULTILINE)
    return [int(count) for _, count in sorted(lines)]


def holds_every_int(box, ranks):
    return (box.work / "data").read_bytes() == array.array("i", range(ranks * INTS_PER_RANK)).tobytes()


@pytest.mark.parametrize("ranks, nodes", [(1, "a"), (2, "a"), (7, "a"), (2, "ab"), (7, "abc")])
def test_random_views_match_a_serial_writer_and_reader(box, dice, full, ranks, nodes):
    for _ in range(10 if full else 1):
        passes(box, ranks, nodes, NATIVE, "random_views", seed(dice))


@pytest.mark.parametrize("ranks, nodes", [(2, "a"), (4, "ab")])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_library(box, scenario, ranks, nodes):
    passes(box, ranks, nodes, NATIVE, scenario)


@pytest.mark.parametrize("nodes, second, copied, sent", [("a", 1, 20, 0), ("ab", 3, 10, 10)])
def test_aggregators_are_spread_over_nodes_and_local_ranks_copy_once(box, nodes, second, copied, sent):
    job = passes(box, 6, nodes, NATIVE, "two_aggregators_take_turns_at_whole_stripes")
    stripes = [{0: 0, second: 1}.get(rank, -1) for rank in range(6)]
    expected = [f"rank {rank}: first stripe {stripes[rank]}, copied {copied}, sent {sent}" for rank in range(6)]
    assert sorted(re.findall("rank.*", job.stdout)) == expected


def test_groups_shuffle_only_among_themselves(box):
    passes(box, 6, "ab", NATIVE, "groups_shuffle_only_among_themselves")


@pytest.mark.hungry
def test_sizes_beyond_4_gib(box, full):
    if not full:
        pytest.skip("it takes half a minute, and runs with --full")
    if shutil.disk_usage(box.work).free < 6 << 30 or gib_available() < 6:
        pytest.skip("it needs 6 GiB of disk and of memory")
    passes(box, 2, "ab", NATIVE, "sizes_beyond_4_gib")


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_member_that_ends_halfway_gives_every_rank_an_error_that_names_it(box, nodes):
    job = box.start(4, NATIVE, "last_member_ends_halfway", options=placed(box, nodes))
    assert job.finish().stdout == "passed\n" * 3


def test_checkpoints_and_moves_at_any_moment_change_no_byte(box, dice, full):
    assert_passes_through_moves(box, NATIVE, seed(dice), 10 if full else 1)


@pytest.mark.parametrize("before, after", [("a", "bcd"), ("ab", "c")])
@pytest.mark.sampled
def test_job_that_was_saved_mid_write_gives_the_same_file_on_other_nodes(box, before, after):
    job = box.start(3, MPI, "write_ints_held_halfway", options=box.hosts(*before))
    job.wait_for_output("halfway")
    box.belay("checkpoint", "job", env=box.on_node("a"))
    box.write("go")
    job.finish()
    assert holds_every_int(box, 3)
    restarted = box.rerun(*box.hosts(*after)).finish()
    assert "belay: files: " in restarted.stderr and restarted.stdout.count("passed") == 3
    assert holds_every_int(box, 3)


@pytest.mark.parametrize("ranks, nodes", [(2, "a"), (5, "ab")])
@pytest.mark.parametrize("scenario", MPI_SCENARIOS)
def test_mpi(box, dice, scenario, ranks, nodes):
    assert sum(counts(passes(box, ranks, nodes, MPI, scenario, seed(dice), env=COUNTS), "aggregated")) > 0


def test_full_disk_is_every_ranks_error_and_is_named_once(box):
    job = passes(box, 4, "a", MPI, "full_disk_is_everyones_error")
    assert job.stderr == 'belay: rank 0: cannot write "full": No space left on device\n' * 2


def test_hints_are_read_as_people_type_them(box):
    hints = ["cb_nodes", " 2 ", "striping_unit", "8 mib", "cb_buffer_size", "plenty"]
    job = passes(box, 3, "a", MPI, "write_ints", *hints, env=COUNTS)
    assert counts(job, "aggregated") == [3 << 23, 12 * INTS_PER_RANK - (3 << 23), 0]
    assert job.stderr.count('ignoring the hint cb_buffer_size="plenty"') == 1
    assert holds_every_int(box, 3)


@pytest.mark.parametrize(
    "hints, env",
    [
        (["belay_fcoll", "False"], {}),
        (["collective_buffering", "false"], {}),
        ([], {"OMPI_MCA_fcoll": "^belay"}),
        ([], {"OMPI_MCA_fcoll_belay_priority": "0"}),
    ],
)
@pytest.mark.sampled
def test_a_file_or_a_job_can_do_without_the_component(box, hints, env):
    assert passes(box, 3, "a", MPI, "every_form_moves_the_pointer", *hints, env={**COUNTS, **env}).stderr == ""


@pytest.mark.parametrize("nodes", ["a", "ab"])
@pytest.mark.sampled
def test_hdf5_file_equals_stock_open_mpis(box, nodes):
    job = passes(box, 4, nodes, program("mpi_hdf5"), "ours.h5", env=COUNTS)
    assert sum(counts(job, "aggregated")) > 20 << 20
    box.mpirun(4, program("mpi_hdf5"), "stock.h5").finish()
    comparison = box.spawn("h5diff", "-v", "ours.h5", "stock.h5").finish().stdout
    assert comparison.count("dataset: <") == 5


def test_example_in_the_manual_builds_and_runs(box):
    box.write("rows.c", re.search(r"```c\n(.*?)```", (SOURCE / "docs/io.md").read_text(), re.DOTALL)[1])
    build = "cc -std=c11 -pedantic -Wall -Wextra -Werror rows.c $(pkg-config --cflags --libs belay-io) -o rows"
    box.spawn("sh", "-c", build, env={"PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}).finish()
    box.belay("run", "-n", 3, "./rows")
    assert (box.work / "letters").read_text() == "abcabcabcabc"


def test_library_exports_what_its_header_declares():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", PREFIX / "lib/libbelay-io.so.1"], text=True)
    exported = {line.split()[2] for line in listing.splitlines() if line.split()[1] != "A"}
    declared = re.findall(r"^\w.*?(belay_\w+)\(", (PREFIX / "include/belay/io.h").read_text(), re.MULTILINE)
    assert exported == {f"{name}@@BELAY_IO_1.0" for name in declared}
