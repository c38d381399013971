#include "tools/bench/scale.h"

#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"
#include "tools/bench/command.h"
#include "tools/bench/workplace.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARK "BELAY_BENCH" /* in the environment of every process that a round causes */

static size_t read_proc(const char *process, const char *name, char *text, size_t room)
{
    char path[64];
    snprintf(path, sizeof(path), "%s/%s", process, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read_fully(fd, text, room - 1);
    if (fd >= 0)
        close(fd);
    length = length < 0 ? 0 : length;
    text[length] = '\0';
    return (size_t)length;
}

static double marked_memory(const char *mark)
{
    static char text[64 * KIB];
    glob_t processes = {0};
    double bytes = 0;
    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        size_t length = read_proc(processes.gl_pathv[i], "environ", text, sizeof(text));
        if (!memmem(text, length, mark, strlen(mark) + 1))
            continue;
        read_proc(processes.gl_pathv[i], "smaps_rollup", text, sizeof(text));
        const char *found = strstr(text, "\nPss:");
        bytes += found ? strtod(found + strlen("\nPss:"), NULL) * KIB : 0;
    }
    globfree(&processes);
    return bytes;
}

static int await_figure(FILE *output, const char *label, double *figure, struct reason *why)
{
    char line[512] = "";
    while (fgets(line, sizeof(line), output)) {
        if (starts_with(line, label)) {
            *figure = strtod(line + strlen(label), NULL);
            return 0;
        }
    }
    return fail(why, -EIO, "the job has failed: %s", line);
}

/* See run_scale() in kernel.c. */
static int watch(FILE *output, const char *mark, double figures[SCALE_FIGURES], struct reason *why)
{
    struct command_line line = {0};
    char unused[COMMAND_OUTPUT_MAX];
    int64_t start = clock_now();
    int error = await_figure(output, "ready-0 ", &figures[SCALE_START], why);
    figures[SCALE_START] = (double)(clock_now() - start) / SECOND;
    if (error < 0 || (error = await_figure(output, "one-way-8 ", &figures[SCALE_LATENCY], why)) < 0)
        return error;
    figures[SCALE_MEMORY] = marked_memory(mark);
    command_start_belay(&line, WORDS("checkpoint", "ck"), false);
    start = clock_now();
    error = command_run(&line, unused, why);
    figures[SCALE_CHECKPOINT] = (double)(clock_now() - start) / SECOND;
    return error;
}

/* The first `count` of a list, or else names for daemons on loopback. */
static void choose_hosts(const char *list, unsigned count, char *hosts, size_t room)
{
    size_t length = 0;
    for (unsigned i = 0; i < count && length < room; i++) {
        int name = list ? (int)strcspn(list, ",") : 0;
        length += (size_t)(list ? snprintf(hosts + length, room - length, ",%.*s", name, list)
                                : snprintf(hosts + length, room - length, ",n%u", i));
        list = list ? list + name + (list[name] == ',') : NULL;
    }
}

int scale_measure(struct scale_shape shape, const struct bench_network *network,
                  double figures[SCALE_FIGURES], struct reason *why)
{
    static char hosts[64 * KIB];
    char mark[64];
    struct command_line line = {0};
    snprintf(mark, sizeof(mark), MARK "=%d", getpid());
    choose_hosts(network->hosts, shape.nodes, hosts, sizeof(hosts));
    remove_tree("ck");
    command_add(&line, WORDS("env", mark));
    command_start_belay(&line, WORDS("run", "--dir", "ck", "-n"), false);
    command_add_number(&line, shape.ranks);
    if (shape.nodes > 1)
        command_add_network(&line, network, hosts + 1);
    command_add_program(&line, PROGRAM_KERNEL);
    command_add(&line, WORDS("scale"));
    pid_t pid;
    int fd = command_spawn(&line, &pid, why);
    if (fd < 0)
        return fd;
    FILE *output = fdopen(fd, "r");
    int error = output ? watch(output, mark, figures, why) : fail_errno(why, "cannot read the job's output");
    kill(pid, SIGINT);
    while (output && fgetc(output) != EOF)
        continue;
    waitpid(pid, NULL, 0);
    if (output)
        fclose(output);
    return error;
}
