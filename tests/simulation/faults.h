/* Faults come in storms. Each storm has a few kinds of them, and begins after a random number of events, so
 * that it finds the job at any step, and seldom waiting. */
#pragma once

#include "tools/belay/scheduler/hosts.h"

#include <stdio.h>

#define FAULT_KINDS 13

struct fault_counts {
    uint64_t total, of_kind[FAULT_KINDS];
};

extern struct faults {
    const struct hosts *hosts;
    uint64_t left, storm_most;
    struct fault_counts *counts;
    bool is_verbose;
    int64_t last_at;
    bool commit_fails; /* the next one is to */
} faults;

void faults_begin(void);
void faults_print(const struct fault_counts *counts);
