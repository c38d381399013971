#include "tools/bench/rounds.h"

#include "tools/bench/command.h"
#include "tools/bench/machine.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int cpus[2];

const char *transport_name(enum transport transport)
{
    static const char *const names[] = {"belay",        "vader",  "ucx",   "mpirun",
                                        "dynamic_gen2", "vulcan", "romio", "machine"};
    return names[transport];
}

bool bench_uses(const struct bench *bench, enum transport transport)
{
    if (transport == TRANSPORT_BELAY || bench->network)
        return transport == TRANSPORT_BELAY || transport == TRANSPORT_MPIRUN;
    return transport == TRANSPORT_MACHINE ||
           (bench->directory ? transport > TRANSPORT_MPIRUN : transport < TRANSPORT_MPIRUN);
}

struct point *bench_add_point(struct bench *bench, enum pattern pattern, uint32_t bytes)
{
    struct point *point = &bench->points[bench->point_count++];
    point->pattern = pattern;
    point->bytes = bytes;
    for (int transport = 0; transport <= TRANSPORT_MACHINE; transport++)
        for (int round = 0; round < BENCH_ROUNDS_MAX; round++)
            point->seconds[transport][round] = NAN;
    return point;
}

static bool find_seconds(const char *output, const char *name, uint32_t bytes, double *seconds)
{
    char label[64];
    snprintf(label, sizeof(label), "\n%s-%u ", name, bytes);
    const char *found = strstr(output, label);
    if (found)
        *seconds = strtod(found + strlen(label), NULL);
    return found != NULL;
}

static int run_once(struct bench *bench, enum transport transport, unsigned ranks, unsigned round,
                    struct reason *why)
{
    /* Copy speed depends on alignment. Rank 1's buffers are skewed twice as far as rank 0's. */
    static const unsigned skews[] = {0, 16, 64, 1048};
    static const char *const pattern_names[] = {"one-way", "stream", "crowd"};
    struct command_line line = {0};
    command_start(&line, bench, transport, ranks);
    bool is_pair = ranks == 2 && !bench->collective_ranks;
    const char *part = bench->directory ? "io" : bench->collective_ranks ? "collectives" : "crowd";
    command_add(&line, WORDS(is_pair ? "pair" : part, bench->directory));
    if (is_pair)
        command_add_number(&line, skews[round % ARRAY_LENGTH(skews)]);
    for (size_t i = 0; i < bench->point_count && is_pair; i++)
        if (bench->points[i].pattern == PATTERN_ONE_WAY)
            command_add_number(&line, bench->points[i].bytes);
    char output[1 + COMMAND_OUTPUT_MAX] = "\n";
    int error = command_run(&line, output + 1, why);
    for (size_t i = 0; i < bench->point_count && error == 0; i++) {
        struct point *point = &bench->points[i];
        const char *name = point->name ? point->name : pattern_names[point->pattern];
        find_seconds(output, name, point->bytes, &point->seconds[transport][round]);
        double plain = NAN;
        if (point->pattern == PATTERN_FILE && transport == TRANSPORT_BELAY &&
            find_seconds(output, name[0] == 'w' ? "write plain" : "read plain", BENCH_FILE_BYTES, &plain))
            point->seconds[TRANSPORT_MACHINE][round] = plain * point->bytes / BENCH_FILE_BYTES;
    }
    return error;
}

static int run_crowd(struct bench *bench, enum transport transport, unsigned ranks, unsigned round,
                     struct reason *why)
{
    cpu_set_t before, two;
    sched_getaffinity(0, sizeof(before), &before);
    CPU_ZERO(&two);
    CPU_SET(cpus[0], &two);
    CPU_SET(cpus[1], &two);
    sched_setaffinity(0, sizeof(two), &two);
    int error = run_once(bench, transport, ranks, round, why);
    sched_setaffinity(0, sizeof(before), &before);
    return error;
}

static void measure_machine(struct bench *bench, unsigned round)
{
    for (size_t i = 0; i < bench->point_count; i++) {
        struct point *point = &bench->points[i];
        if (point->pattern == PATTERN_ONE_WAY && point->bytes <= 8)
            point->seconds[TRANSPORT_MACHINE][round] = machine_cache_lines(cpus, 1);
        else if (point->pattern == PATTERN_ONE_WAY && point->bytes >= 64 * KIB)
            point->seconds[TRANSPORT_MACHINE][round] = machine_memcpy(point->bytes);
        else if (point->pattern == PATTERN_KERNEL)
            point->seconds[TRANSPORT_MACHINE][round] =
                machine_memcpy(point->bytes) * BENCH_KERNEL_STREAMS / 2;
    }
}

static int run_round(struct bench *bench, unsigned round, struct reason *why)
{
    bool has_crowd = false;
    for (size_t i = 0; i < bench->point_count; i++)
        has_crowd |= bench->points[i].pattern == PATTERN_CROWD;
    enum transport used[TRANSPORT_COUNT];
    unsigned count = 0;
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++)
        if (bench_uses(bench, transport))
            used[count++] = transport;
    for (unsigned turn = 0; turn < (has_crowd ? 2 : 1) * count; turn++) {
        enum transport transport = used[(round + turn) % count]; /* each goes first in its turn */
        if (bench->absent[transport].text[0] != '\0')
            continue;
        unsigned ranks = bench->collective_ranks ? bench->collective_ranks
                         : turn < count          ? 2
                                                 : BENCH_CROWD_RANKS;
        int error = (ranks == 2 ? run_once : run_crowd)(bench, transport, ranks, round, why);
        if (error < 0 && transport == TRANSPORT_BELAY)
            return error;
        if (error < 0)
            bench->absent[transport] = *why;
    }
    if (!bench->network)
        measure_machine(bench, round);
    return 0;
}

int bench_run(struct bench *bench, void (*before_round)(unsigned round, unsigned rounds), struct reason *why)
{
    if (machine_two_cores(cpus) < 0 && !(bench->network && bench->network->hosts))
        return fail(why, -ENODEV, "the benchmark needs two cores");
    int error = command_prepare(why);
    for (unsigned round = 0; round < bench->rounds && error == 0; round++) {
        before_round(round, bench->rounds);
        error = run_round(bench, round, why);
    }
    return error;
}

struct spread spread_of(double *values, size_t count)
{
    size_t measured = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            values[measured++] = values[i];
    double middle = median(values, measured);
    return measured == 0 ? (struct spread){NAN, NAN, NAN}
                         : (struct spread){values[measured / 4], middle, values[measured - 1 - measured / 4]};
}

double bench_median_seconds(const struct bench *bench, const struct point *point, enum transport transport)
{
    double seconds[BENCH_ROUNDS_MAX];
    memcpy(seconds, point->seconds[transport], sizeof(seconds));
    return spread_of(seconds, bench->rounds).median;
}

struct spread bench_time_ratio(const struct bench *bench, const struct point *point)
{
    enum transport peer = TRANSPORT_VADER;
    for (enum transport other = peer + 1; other < TRANSPORT_COUNT; other++) {
        double best = bench_median_seconds(bench, point, peer);
        peer = isnan(best) || bench_median_seconds(bench, point, other) < best ? other : peer;
    }
    double ratios[BENCH_ROUNDS_MAX];
    for (unsigned round = 0; round < bench->rounds; round++)
        ratios[round] = point->seconds[TRANSPORT_BELAY][round] / point->seconds[peer][round];
    return spread_of(ratios, bench->rounds);
}
