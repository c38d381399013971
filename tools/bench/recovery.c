/* What message logging costs, and what it saves when a rank dies. */
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "tools/bench/command.h"
#include "tools/bench/duels.h"
#include "tools/bench/workplace.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define STEPS_LOST 1000

static void start_pair(struct command_line *line, unsigned side, const char *every, bool runs_kernel)
{
    remove_tree("ck");
    command_start_belay(line,
                        WORDS("run", "-n", "2", "--dir", "ck", "--every", every, "--keep", "100", "--log-max",
                              "4G", "--recovery", side == 0 ? "replay" : "none"),
                        runs_kernel);
}

static int measure_kernel(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    start_pair(&line, side, strcmp(duel->arguments[0], "aged") == 0 ? "3s" : "never", true);
    return duel_finish(duel, &line, seconds, why);
}

static int measure_lammps(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    start_pair(&line, side, "never", false);
    return duel_finish_lammps(duel, &line, seconds, why);
}

/* See run_steps() in kernel_memory.c. Returns the pid of a rank that has got that far. */
static int await_step(FILE *output, long *step, long wanted, struct reason *why)
{
    char line[512] = "", *rest;
    while (fgets(line, sizeof(line), output))
        if (strncmp(line, "step ", strlen("step ")) == 0 &&
            (*step = strtol(line + strlen("step "), &rest, 10)) >= wanted)
            return (int)strtol(rest, NULL, 10);
    return fail(why, -EIO, "the job has failed: %s", line);
}

static int time_death(FILE *output, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    char unused[COMMAND_OUTPUT_MAX];
    long step = 0;
    command_start_belay(&line, WORDS("checkpoint", "ck"), false);
    int result = await_step(output, &step, 1, why);
    if (result < 0 || (result = command_run(&line, unused, why)) < 0 ||
        (result = await_step(output, &step, step + STEPS_LOST, why)) <= 0)
        return result;
    int64_t start = clock_now();
    kill(result, SIGKILL);
    result = await_step(output, &step, step + STEPS_LOST / 50, why);
    *seconds = (double)(clock_now() - start) / SECOND;
    return result;
}

static int measure_death(const struct duel *duel, unsigned side, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    pid_t pid;
    remove_tree("ck");
    command_start_belay(
        &line, WORDS("run", "-n", "4", "--dir", "ck", "--recovery", side == 0 ? "replay" : "restart"), true);
    command_add(&line, duel->arguments);
    int fd = command_spawn(&line, &pid, why);
    if (fd < 0)
        return fd;
    FILE *output = fdopen(fd, "r");
    int error = output ? time_death(output, seconds, why) : fail_errno(why, "cannot read the job's output");
    kill(pid, SIGINT);
    waitpid(pid, NULL, 0);
    if (output)
        fclose(output);
    return error;
}

const struct duel recovery_duels[] = {
    {"8 B latency",
     "us",
     1e6,
     {"logged", "not"},
     measure_kernel,
     WORDS("aged", "pair", "0", "8"),
     "one-way-8 "},
    {"8 B latency, new log memory",
     "us",
     1e6,
     {"logged", "not"},
     measure_kernel,
     WORDS("pair", "0", "8"),
     "one-way-8 "},
    {"8 B message in a stream",
     "ns",
     1e9,
     {"logged", "not"},
     measure_kernel,
     WORDS("aged", "pair", "0"),
     "stream-8 "},
    {"1 MiB one way",
     "us",
     1e6,
     {"logged", "not"},
     measure_kernel,
     WORDS("aged", "pair", "0", "1048576"),
     "one-way-1048576 "},
    {"LAMMPS", "s", 1, {"logged", "not"}, measure_lammps, WORDS("-echo", "none"), "Loop time of "},
    {"getting over a death", "s", 1, {"replay", "rollback"}, measure_death, WORDS("steps", "256"), NULL},
    {0},
};
