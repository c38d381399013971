#include "tools/bench/rounds.h"

#include "proto/base/io.h"
#include "tools/bench/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS_MAX (32 + BENCH_POINTS_MAX)
#define OUTPUT_MAX (16 * KIB)

struct command_line {
    size_t count;
    char *words[WORDS_MAX + 1];
    char numbers[WORDS_MAX][12];
};

struct setting {
    char belay[PATH_MAX];
    char kernel[PATH_MAX];
    int cpus[2];
};

const char *transport_name(enum transport transport)
{
    static const char *const names[] = {"belay", "vader", "ucx", "machine"};
    return names[transport];
}

void bench_add_point(struct bench *bench, enum pattern pattern, uint32_t bytes)
{
    struct point *point = &bench->points[bench->point_count++];
    point->pattern = pattern;
    point->bytes = bytes;
    for (int transport = 0; transport <= TRANSPORT_MACHINE; transport++)
        for (int round = 0; round < BENCH_ROUNDS_MAX; round++)
            point->seconds[transport][round] = NAN;
}

static void add_words(struct command_line *line, const char *const *words)
{
    while (*words)
        line->words[line->count++] = (char *)*words++;
}

static void add_number(struct command_line *line, unsigned number)
{
    snprintf(line->numbers[line->count], sizeof(line->numbers[0]), "%u", number);
    add_words(line, (const char *[]){line->numbers[line->count], NULL});
}

static void add_launcher(struct command_line *line, const struct setting *setting, enum transport transport,
                         bool crowd)
{
    if (transport == TRANSPORT_BELAY) {
        add_words(line, (const char *[]){setting->belay, "run", NULL});
    } else {
        /* mpirun does not see our affinity, so it is told what it would conclude on a two-core machine. */
        add_words(line, (const char *[]){"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to",
                                         crowd ? "none" : "core", "--mca", "mpi_yield_when_idle",
                                         crowd ? "1" : "0", "--mca", "pml", NULL});
        if (transport == TRANSPORT_VADER)
            add_words(line, (const char *[]){"ob1", "--mca", "btl", "self,vader", NULL});
        else
            add_words(line, (const char *[]){"ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices",
                                             "any", "--mca", "btl", "self", "-x", "UCX_TLS=sm,self", NULL});
    }
    add_words(line, (const char *[]){"-n", NULL});
    add_number(line, crowd ? BENCH_CROWD_RANKS : 2);
    add_words(line, (const char *[]){setting->kernel, crowd ? "crowd" : "pair", NULL});
}

/* Gives its stdout and stderr together. */
static int run_command(const struct command_line *line, char output[OUTPUT_MAX], struct reason *why)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(why, "cannot make a pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t pid;
    int error = posix_spawnp(&pid, line->words[0], &actions, NULL, line->words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    ssize_t length = read_fully(ends[0], output, OUTPUT_MAX - 1);
    close(ends[0]);
    output[length > 0 ? length : 0] = '\0';
    int status;
    if (error != 0)
        return fail(why, -error, "cannot run %s: %s", line->words[0], errno_text(error));
    if (waitpid(pid, &status, 0) == pid && status == 0)
        return 0;
    const char *first_words = output + strspn(output, "-\n");
    return fail(why, -EIO, "%s failed: %.*s", line->words[0], (int)strcspn(first_words, "\n"), first_words);
}

static int run_once(struct bench *bench, const struct setting *setting, enum transport transport, bool crowd,
                    unsigned round, struct reason *why)
{
    /* Copy speed depends on alignment. Rank 1's buffers are skewed twice as far as rank 0's. */
    static const unsigned skews[] = {0, 16, 64, 1048};
    static const char *const pattern_names[] = {"one-way", "stream", "crowd"};
    struct command_line line = {0};
    add_launcher(&line, setting, transport, crowd);
    if (!crowd)
        add_number(&line, skews[round % ARRAY_LENGTH(skews)]);
    for (size_t i = 0; i < bench->point_count && !crowd; i++)
        if (bench->points[i].pattern == PATTERN_ONE_WAY)
            add_number(&line, bench->points[i].bytes);
    char output[OUTPUT_MAX];
    int error = run_command(&line, output, why);
    for (size_t i = 0; i < bench->point_count && error == 0; i++) {
        struct point *point = &bench->points[i];
        char label[32];
        snprintf(label, sizeof(label), "%s-%u ", pattern_names[point->pattern], point->bytes);
        const char *found = strstr(output, label);
        if (found)
            point->seconds[transport][round] = strtod(found + strlen(label), NULL);
    }
    return error;
}

static int run_crowd(struct bench *bench, const struct setting *setting, enum transport transport,
                     unsigned round, struct reason *why)
{
    cpu_set_t before, two;
    sched_getaffinity(0, sizeof(before), &before);
    CPU_ZERO(&two);
    CPU_SET(setting->cpus[0], &two);
    CPU_SET(setting->cpus[1], &two);
    sched_setaffinity(0, sizeof(two), &two);
    int error = run_once(bench, setting, transport, true, round, why);
    sched_setaffinity(0, sizeof(before), &before);
    return error;
}

static void measure_machine(struct bench *bench, const struct setting *setting, unsigned round)
{
    for (size_t i = 0; i < bench->point_count; i++) {
        struct point *point = &bench->points[i];
        if (point->pattern == PATTERN_ONE_WAY && point->bytes <= 8)
            point->seconds[TRANSPORT_MACHINE][round] = machine_cache_line(setting->cpus);
        else if (point->pattern == PATTERN_ONE_WAY && point->bytes >= 64 * KIB)
            point->seconds[TRANSPORT_MACHINE][round] = machine_memcpy(point->bytes);
    }
}

static int run_round(struct bench *bench, const struct setting *setting, unsigned round, struct reason *why)
{
    bool has_crowd = false;
    for (size_t i = 0; i < bench->point_count; i++)
        has_crowd |= bench->points[i].pattern == PATTERN_CROWD;
    for (unsigned turn = 0; turn < (has_crowd ? 2 : 1) * TRANSPORT_COUNT; turn++) {
        enum transport transport = (round + turn) % TRANSPORT_COUNT; /* each goes first in its turn */
        if (bench->absent[transport].text[0] != '\0')
            continue;
        int error = turn < TRANSPORT_COUNT ? run_once(bench, setting, transport, false, round, why)
                                           : run_crowd(bench, setting, transport, round, why);
        if (error < 0 && transport == TRANSPORT_BELAY)
            return error;
        if (error < 0)
            bench->absent[transport] = *why;
    }
    measure_machine(bench, setting, round);
    return 0;
}

int bench_run(struct bench *bench, void (*before_round)(unsigned round, unsigned rounds), struct reason *why)
{
    static struct setting setting;
    char root[PATH_MAX];
    if (install_root(root, sizeof(root), 2) < 0)
        return fail_errno(why, "cannot find the installed tree");
    if (machine_two_cores(setting.cpus) < 0)
        return fail(why, -ENODEV, "the benchmark needs two cores");
    snprintf(setting.belay, sizeof(setting.belay), "%s/bin/belay", root);
    snprintf(setting.kernel, sizeof(setting.kernel), "%s/lib/belay/belay-bench-mpi", root);
    int error = 0;
    for (unsigned round = 0; round < bench->rounds && error == 0; round++) {
        before_round(round, bench->rounds);
        error = run_round(bench, &setting, round, why);
    }
    return error;
}

/* Of the values that were measured, which it moves to the front. */
static struct spread spread_of(double *values, size_t count)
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
    double vader = bench_median_seconds(bench, point, TRANSPORT_VADER);
    enum transport peer = isnan(vader) || bench_median_seconds(bench, point, TRANSPORT_UCX) < vader
                              ? TRANSPORT_UCX
                              : TRANSPORT_VADER;
    double ratios[BENCH_ROUNDS_MAX];
    for (unsigned round = 0; round < bench->rounds; round++)
        ratios[round] = point->seconds[TRANSPORT_BELAY][round] / point->seconds[peer][round];
    return spread_of(ratios, bench->rounds);
}
