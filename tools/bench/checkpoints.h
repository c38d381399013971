/* What a checkpoint and a restart cost a job of two ranks, beside plain writing and reading of as many bytes.
 */
#pragma once

#include "proto/base/text.h"

enum figure {
    FIGURE_PAUSE,
    FIGURE_COMMIT,
    FIGURE_PLAIN_WRITE,
    FIGURE_COMMIT_RATIO,
    FIGURE_RESTART,
    FIGURE_PLAIN_READ,
    FIGURE_RESTART_RATIO,
    FIGURE_SECOND_SIZE,
    FIGURE_SECOND_TIME,
    FIGURE_CKPTD_MEMORY,
    FIGURE_CHURN_LOSS,
    FIGURE_CHURN_MEMORY,
    FIGURE_HEAP_PAUSE,
    FIGURE_MOVE_PAUSE,
    FIGURE_MOVE,
    FIGURE_COUNT,
};

struct figure_name {
    const char *name, *unit;
};

struct figure_name figure_name(enum figure figure);

/* One round, in a directory of its own within that one. */
int checkpoints_measure(const char *directory, unsigned mib_per_rank, double figures[FIGURE_COUNT],
                        struct reason *why);
