/* What the machine itself can do, to stand beside the transports' figures. Each returns seconds, or NAN. */
#pragma once

#include <sched.h>
#include <stddef.h>

/* The first two cores that this process may use, as the launchers choose them. Returns 0, or -1 if there is
 * only one. */
int machine_two_cores(int cpus[2]);

/* A word going from one of the cores to the other, in one cache line that both write, or in one each way. */
double machine_cache_lines(const int cpus[2], unsigned count);

/* One core's memcpy of this many bytes. */
double machine_memcpy(size_t bytes);

double median(double *values, size_t count);
