/* The ways in other than Open MPI's PML, the shared heap, and long queues. */
#include "tools/bench/command.h"
#include "tools/bench/duels.h"
#include "tools/bench/machine.h"

#include <errno.h>
#include <stdlib.h>

static int measure_provider(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    if (side == 0)
        command_start_provider(&line);
    else
        command_start_on_one_node(&line, (enum transport)side, 2);
    command_add_program(&line, PROGRAM_KERNEL);
    return duel_finish(duel, &line, seconds, why);
}

static int measure_native(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    int cpus[2];
    if (machine_two_cores(cpus) < 0)
        return fail(why, -ENODEV, "it needs two cores");
    if (side == 1) {
        *seconds = machine_cache_lines(cpus, duel->sides[1][0] == '1' ? 1 : 2);
        return 0;
    }
    command_start_on_one_node(&line, TRANSPORT_BELAY, 2);
    command_add_program(&line, PROGRAM_NATIVE);
    return duel_finish(duel, &line, seconds, why);
}

static int measure_heap(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    if (side == 1) {
        *seconds = machine_memcpy(strtoul(duel->arguments[1], NULL, 10));
        return 0;
    }
    command_start_on_one_node(&line, TRANSPORT_BELAY, 2);
    command_add_program(&line, PROGRAM_KERNEL);
    return duel_finish(duel, &line, seconds, why);
}

static int measure_matching(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    command_start_on_one_node(&line, TRANSPORT_BELAY, 1);
    command_add_program(&line, PROGRAM_KERNEL);
    command_add(&line, WORDS("matching", duel->sides[side]));
    return duel_finish(duel, &line, seconds, why);
}

// clang-format off
const struct duel interface_duels[] = {
    {"native 8 B latency", "us", 1e6, {"belay", "1 line"}, measure_native, WORDS(NULL), "one-way-8 "},
    {"... against a line each way", "us", 1e6, {"belay", "2 lines"}, measure_native, WORDS(NULL), "one-way-8 "},
    {"provider 8 B latency", "us", 1e6, {"belay", "vader", "ucx"}, measure_provider, WORDS("pair", "0", "8"), "one-way-8 "},
    {"provider 8 B in a stream", "ns", 1e9, {"belay", "vader", "ucx"}, measure_provider, WORDS("pair", "0"), "stream-8 "},
    {"shared heap, 1 MiB", "us", 1e6, {"belay", "memcpy"}, measure_heap, WORDS("heap", "1048576"), "one-way-1048576 "},
    {"shared heap, 16 MiB", "us", 1e6, {"belay", "memcpy"}, measure_heap, WORDS("heap", "16777216"), "one-way-16777216 "},
    {"matching, posted", "ns", 1e9, {"10000", "10"}, measure_matching, WORDS("posted"), "matching-8 "},
    {"... with any tag", "ns", 1e9, {"10000", "10"}, measure_matching, WORDS("any-tag"), "matching-8 "},
    {"matching, unexpected", "ns", 1e9, {"10000", "10"}, measure_matching, WORDS("unexpected"), "matching-8 "},
    {"... from any source", "ns", 1e9, {"10000", "10"}, measure_matching, WORDS("any-source"), "matching-8 "},
    {0},
};
// clang-format on
