/* The benchmark: one MPI program over each transport in turn, round after round. Cores drift between near and
 * far from one run to the next, so only ratios within a round mean anything. */
#pragma once

#include "proto/base/text.h"

#define BENCH_ROUNDS_MAX 201
#define BENCH_POINTS_MAX 32
#define BENCH_KERNEL_STREAMS 3 /* a reduction reads two buffers and writes one */
#define BENCH_CROWD_RANKS 16
#define BENCH_FILE_BYTES (64 * MIB) /* as in kernel_io.c */
#define BENCH_WINDOW 64             /* as in kernel.c */

enum transport {
    TRANSPORT_BELAY,
    TRANSPORT_VADER,
    TRANSPORT_UCX,
    TRANSPORT_MPIRUN, /* between nodes: Open MPI's TCP on loopback, or whatever the site's mpirun chooses */
    /* For file I/O, each over vader. */
    TRANSPORT_DYNAMIC_GEN2,
    TRANSPORT_VULCAN,
    TRANSPORT_ROMIO,
    TRANSPORT_COUNT,
    TRANSPORT_MACHINE =
        TRANSPORT_COUNT, /* a cache line, one core's memcpy, or one process's sequential I/O */
};

enum pattern {
    PATTERN_ONE_WAY, /* half a ping-pong */
    PATTERN_STREAM,  /* one message of a window */
    PATTERN_CROWD,   /* one halo exchange and allreduce, with many ranks on two cores */
    /* These have names. */
    PATTERN_BLOCKING,
    PATTERN_NON_BLOCKING,
    PATTERN_OVERLAP, /* its "seconds" are the share of the time that is not hidden */
    PATTERN_KERNEL,
    PATTERN_FILE,
};

struct point {
    enum pattern pattern;
    uint32_t bytes;
    const char *name;                                      /* as belay-bench-mpi has it, or NULL */
    double seconds[TRANSPORT_COUNT + 1][BENCH_ROUNDS_MAX]; /* NAN where it was not measured */
};

/* Each may be NULL. With no hosts, the nodes are two daemons that meet on this machine's loopback. */
struct bench_network {
    const char *hosts, *launcher, *driver;
    char **mpirun;
};

struct bench {
    const struct bench_network *network; /* NULL for one node */
    unsigned collective_ranks;           /* 0 unless its points have names */
    const char *directory;               /* for file I/O; else NULL */
    unsigned rounds;
    size_t point_count;
    struct point points[BENCH_POINTS_MAX];
    struct reason absent[TRANSPORT_COUNT]; /* why a peer could not be run, or empty */
};

struct spread {
    double low, median, high; /* the quartiles */
};

/* Of the values that were measured, which it moves to the front. */
struct spread spread_of(double *values, size_t count);

const char *transport_name(enum transport transport);

bool bench_uses(const struct bench *bench, enum transport transport);

struct point *bench_add_point(struct bench *bench, enum pattern pattern, uint32_t bytes);
int bench_run(struct bench *bench, void (*before_round)(unsigned round, unsigned rounds), struct reason *why);

double bench_median_seconds(const struct bench *bench, const struct point *point, enum transport transport);
/* Over the rounds, of Belay's time to that of the peer with the better median. */
struct spread bench_time_ratio(const struct bench *bench, const struct point *point);
