/* Monotonic time in nanoseconds, and short naps. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND ((int64_t)1000000)
#define SECOND ((int64_t)1000000000)

static inline int64_t timespec_to_ns(struct timespec time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline struct timespec ns_to_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
}

static inline int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return timespec_to_ns(now);
}

/* A signal may cut it short. */
static inline void clock_nap(int64_t ns)
{
    struct timespec length = ns_to_timespec(ns);
    nanosleep(&length, NULL);
}
