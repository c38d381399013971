#include "tools/bench/costs.h"

#include "proto/shm/counters.h"
#include "tools/bench/command.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *pattern, *memory;
    unsigned bytes, iterations;
} cases[COST_COUNT] = {
    {"8 B, one at a time", "one-way", "malloc", 8, 500},
    {"8 B, in windows of 64", "stream", "malloc", 8, 50},
    {"1 MiB, shared heap", "one-way", "heap", MIB, 10},
    {"1 MiB, other memory", "one-way", "malloc", MIB, 10},
};

static int run_case(const struct bench *bench, size_t index, unsigned iterations, struct counters *counters,
                    enum driver_kind *driver, struct reason *why)
{
    struct command_line line = {0};
    command_start(&line, bench, TRANSPORT_BELAY, 2);
    command_add(&line, WORDS("count", cases[index].pattern, cases[index].memory));
    command_add_number(&line, cases[index].bytes);
    command_add_number(&line, iterations);
    char output[COMMAND_OUTPUT_MAX];
    int error = command_run(&line, output, why);
    if (error < 0)
        return error;
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++) {
        char label[32];
        snprintf(label, sizeof(label), " %s=", counter_name(counter));
        const char *found = strstr(output, label);
        counters->value[counter] = found ? strtoull(found + strlen(label), NULL, 10) : 0;
    }
    *driver = counters->value[COUNTER_RDMA_BYTES] > 0 ? DRIVER_VERBS
              : strstr(output, "driver: libfabric")   ? DRIVER_LIBFABRIC
                                                      : DRIVER_TCP;
    return 0;
}

static int count_case(const struct bench *bench, size_t index, struct costs *costs, struct reason *why)
{
    /* A run with no messages shows what starting, warming up and ending cost. */
    struct counters idle, busy;
    int error = run_case(bench, index, 0, &idle, &costs->driver, why);
    if (error < 0 ||
        (error = run_case(bench, index, cases[index].iterations, &busy, &costs->driver, why)) < 0)
        return error;
    double more[COUNTER_COUNT];
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        more[counter] = (double)busy.value[counter] - (double)idle.value[counter];
    double messages =
        cases[index].iterations * (strcmp(cases[index].pattern, "stream") == 0 ? BENCH_WINDOW : 2.0);
    /* What goes through rings is copied in and out of them by ranks, and by whoever relays it. */
    double copied =
        2 * (more[COUNTER_EAGER_BYTES] + more[COUNTER_STREAM_BYTES] + more[COUNTER_RELAYED_BYTES]) +
        more[COUNTER_STAGED_BYTES] + (costs->driver == DRIVER_LIBFABRIC) * 2 * more[COUNTER_SOCKET_BYTES];
    costs->list[index] =
        (struct cost){cases[index].name, more[COUNTER_WORK_REQUESTS] / messages,
                      more[COUNTER_DOORBELLS] / messages, copied / messages / cases[index].bytes};
    return 0;
}

static int count_work(const struct bench *bench, enum transport transport, struct work *work,
                      struct reason *why)
{
    static const char *const names[WORK_COUNT] = {"send instructions", "send system calls",
                                                  "receive instructions", "receive system calls"};
    struct command_line line = {0};
    char output[COMMAND_OUTPUT_MAX] = "";
    command_start(&line, bench, transport, 2);
    command_add(&line, WORDS("instructions"));
    int error = bench->absent[transport].text[0] == '\0' ? command_run(&line, output, why) : 0;
    for (size_t i = 0; i < WORK_COUNT; i++) {
        const char *found = strstr(output, work[i].name = names[i]);
        *(transport == TRANSPORT_BELAY ? &work[i].belay : &work[i].mpirun) =
            found ? strtod(found + strlen(names[i]) + strlen("-8"), NULL) : NAN;
    }
    return error;
}

int costs_count(const struct bench *bench, struct costs *costs, struct reason *why)
{
    int error = 0;
    for (size_t i = 0; i < COST_COUNT && error == 0; i++)
        error = count_case(bench, i, costs, why);
    if (error < 0 || (error = count_work(bench, TRANSPORT_BELAY, costs->work, why)) < 0)
        return error;
    return count_work(bench, TRANSPORT_MPIRUN, costs->work, why);
}
