/* What a message between two nodes costs, from Belay's counters. These are counts, and hold on any hardware.
 */
#pragma once

#include "tools/bench/rounds.h"

#define COST_COUNT 4

struct cost {
    const char *name;
    /* For each message, on both nodes together. */
    double work_requests, doorbells;
    double copies; /* of its payload, by Belay's own code. TCP adds the kernel's. */
};

/* `is_rdma` says whether the verbs driver was used. */
int costs_count(const struct bench *bench, struct cost costs[COST_COUNT], bool *is_rdma, struct reason *why);
