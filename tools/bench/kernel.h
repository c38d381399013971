/* What the parts of belay-bench-mpi share. */
#pragma once

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#define REPEATS 7
#define REPEAT_SECONDS 0.008

extern int rank, size;
extern char *memory[2];

/* Sets `memory`, which begins `skew` bytes into a page. */
void allocate(size_t bytes, size_t skew);

/* The median seconds of one iteration, on every rank. Finding the count that fills a repeat is the warm-up.
 */
double measure(void (*pattern)(int bytes, int count), int bytes, double repeat_seconds);
double median(double *values, int count);
void report(const char *name, int bytes, double seconds);

/* For two ranks. The buffer that was received is the one that is sent back, so every byte crosses between the
 * cores. */
void ping_pong(int bytes, int count);
/* A fixed number of messages, after which a transport has made whatever it makes for a busy pair. */
void warm_up(void);

void run_collectives(void);
void run_instructions(void);
/* For one rank. The queue is "posted", "any-tag", "unexpected" or "any-source". */
void run_matching(const char *queue, int depth);
void run_memory(size_t mebibytes);
void run_steps(size_t mebibytes);
/* The way is "append", "reopen", "small" or "mpi-io". */
void run_files(const char *way);
/* For 2 or 4 ranks. */
void run_io(const char *directory);
