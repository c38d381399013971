/* What a message between two nodes costs. These are counts, and hold on any hardware. */
#pragma once

#include "proto/control/node.h"
#include "tools/bench/rounds.h"

#define COST_COUNT 4
#define WORK_COUNT 4

/* From Belay's counters. */
struct cost {
    const char *name;
    /* For each message, on both nodes together. */
    double work_requests, doorbells;
    double copies; /* of its payload, by Belay's own code. TCP adds the kernel's. */
};

/* What a rank executes for a message of 8 B. */
struct work {
    const char *name;
    double belay, mpirun; /* the second is NAN if that cannot run */
};

struct costs {
    enum driver_kind driver; /* that carried the bytes */
    struct cost list[COST_COUNT];
    struct work work[WORK_COUNT];
};

int costs_count(const struct bench *bench, struct costs *costs, struct reason *why);
