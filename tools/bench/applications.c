/* Real programs on two ranks, over Belay and over Open MPI's own transports. */
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "tools/bench/command.h"
#include "tools/bench/duels.h"
#include "tools/bench/samples.h"
#include "tools/bench/workplace.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* One with a single peer is between two nodes. */
static void start_ranks(struct command_line *line, const struct duel *duel, unsigned side)
{
    if (duel->sides[2])
        command_start_on_one_node(line, (enum transport)side, 2);
    else
        command_start_ranks(line, &(struct bench_network){0}, side == 0 ? TRANSPORT_BELAY : TRANSPORT_MPIRUN,
                            2);
}

static int measure_lammps(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    start_ranks(&line, duel, side);
    return duel_finish_lammps(duel, &line, seconds, why);
}

static int time_command(const struct command_line *line, double *seconds, struct reason *why)
{
    char output[COMMAND_OUTPUT_MAX];
    int64_t start = clock_now();
    int error = command_run(line, output, why);
    *seconds = (double)(clock_now() - start) / SECOND;
    return error;
}

static int measure_gromacs(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    int error = sample_water(why);
    start_ranks(&line, duel, side);
    if (error < 0 || (error = duel_finish(duel, &line, seconds, why)) < 0)
        return error;
    *seconds = 24 * 3600 * 0.0005 / *seconds; /* from nanoseconds a day */
    return 0;
}

/* The whole run, since its parts each report in their own way. */
static int measure_hpcc(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    remove("hpccoutf.txt");
    int error = workplace_write(
        "hpccinf.txt",
        "\n\nunused\n8\n1\n2000\n1\n80\n0\n1\n1\n2\n16.0\n1\n2\n1\n4\n1\n2\n1\n1\n1\n1\n1\n1\n"
        "2\n64\n0\n0\n1\n8\n#\n0\n0\n0\n0\n",
        why);
    start_ranks(&line, duel, side);
    command_add(&line, duel->arguments);
    return error < 0 ? error : time_command(&line, seconds, why);
}

/* About a minute. */
static int measure_saved_lammps(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    remove_tree("ck");
    int error = sample_melt("run 10000\n", why);
    command_start_belay(&line,
                        WORDS("run", "-n", "2", "--dir", "ck", "--every", duel->sides[side], "lmp", "-log",
                              "none", "-nocite", "-in", "in.melt"),
                        false);
    return error < 0 ? error : duel_finish(duel, &line, seconds, why);
}

const struct duel periodic_duels[] = {
    {"LAMMPS", "s", 1, {"10s", "never"}, measure_saved_lammps, WORDS("-echo", "none"), "Loop time of "},
    {0},
};

#define MDRUN WORDS("gmx_mpi", "-quiet", "-nobackup", "mdrun", "-ntomp", "1", "-noconfout", "-notunepme")

// clang-format off
const struct duel application_duels[] = {
    {"LAMMPS", "s", 1, {"belay", "vader", "ucx"}, measure_lammps, WORDS("-echo", "none"), "Loop time of "},
    {"GROMACS", "s", 1, {"belay", "vader", "ucx"}, measure_gromacs, MDRUN, "Performance: "},
    {"hpcc", "s", 1, {"belay", "vader", "ucx"}, measure_hpcc, WORDS("hpcc"), NULL},
    {"LAMMPS, two nodes", "s", 1, {"belay", "tcp"}, measure_lammps, WORDS("-echo", "none"), "Loop time of "},
    {"GROMACS, two nodes", "s", 1, {"belay", "tcp"}, measure_gromacs, MDRUN, "Performance: "},
    {0},
};
// clang-format on
