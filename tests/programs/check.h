/* What the test programs share. A failed check ends the rank, and with it the job. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#ifndef KIB
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#endif

static inline void check_equal(long actual, long expected, const char *text, const char *file, int line)
{
    if (actual != expected) {
        fprintf(stderr, "%s:%d: %s is %ld, and should be %ld\n", file, line, text, actual, expected);
        _exit(3);
    }
}

#define CHECK_EQUAL(actual, expected) \
    check_equal((long)(actual), (long)(expected), #actual, __FILE__, __LINE__)
#if !__GLIBC_PREREQ(2, 30)
#include <sys/syscall.h>
#define gettid() ((pid_t)syscall(SYS_gettid))
#define tgkill(pid, tid, signal) ((int)syscall(SYS_tgkill, pid, tid, signal))
#endif

#define CHECK(condition) check_equal(!!(condition), 1, #condition, __FILE__, __LINE__)

static inline uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15ULL + 1;
    return (value ^ value >> 29) * 0xd6e8feb86659fd93ULL;
}

static inline unsigned char pattern_byte(size_t at, uint64_t seed)
{
    return (unsigned char)(seed * 37 + at + (at >> 8) * 7 + (at >> 16) * 13 + 1);
}

static inline void *fill(void *memory, size_t length, uint64_t seed)
{
    for (size_t at = 0; at < length; at++)
        ((unsigned char *)memory)[at] = pattern_byte(at, seed);
    return memory;
}

static inline bool is_filled(const void *memory, size_t length, uint64_t seed)
{
    unsigned char differences = 0;
    for (size_t at = 0; at < length; at++)
        differences |= ((const unsigned char *)memory)[at] ^ pattern_byte(at, seed);
    return differences == 0;
}

static inline void *allocate(size_t length)
{
    void *memory = calloc(length + 1, 1);
    if (!memory)
        abort();
    return memory;
}

/* In one write, even under an MPI that leaves stdout unbuffered. */
static inline void say(const char *line)
{
    fflush(stdout);
    dprintf(STDOUT_FILENO, "%s\n", line);
}

/* How a test tells a program to go on. */
static inline bool file_exists(const char *name)
{
    return access(name, F_OK) == 0;
}

static inline void wait_for_file(const char *name)
{
    while (!file_exists(name))
        usleep(2000);
}

struct scenario {
    const char *name;
    void (*run)(void);
};

static inline void run_scenario(const struct scenario *scenarios, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (name && strcmp(scenarios[i].name, name) == 0) {
            scenarios[i].run();
            return;
        }
    }
    CHECK(!"the scenario exists");
}

#define SCENARIO(function)  \
    {                       \
#function, function \
    }
