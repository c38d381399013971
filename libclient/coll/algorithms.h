/* Compiling collectives to schedules. Nothing here sends a message, so a test can compile every member's part
 * and run them all in one process. Each function leaves its last round open. */
#pragma once

#include "libclient/coll/layout.h"
#include "libclient/coll/schedule.h"

#define KIND_COUNT (BELAY_REDUCE_SCATTER + 1)
#define STREAMED_RESULT_MIN (4 * MIB)

/* For the steps that write a result of this length. */
static inline uint8_t flags_for_result(size_t length)
{
    return length >= STREAMED_RESULT_MIN ? STEP_STREAMS : 0;
}

/* Who takes part. */
struct company {
    const struct team *all;
    const struct layout *layout;
};

/* A buffer with a block for each member. */
struct blocks {
    char *base;
    size_t length; /* of each, unless there are arrays */
    struct belay_blocks varied;
};

static inline size_t block_length(const struct blocks *blocks, uint32_t index)
{
    return blocks->varied.lengths ? blocks->varied.lengths[index] : blocks->length;
}

static inline char *block_at(const struct blocks *blocks, uint32_t index)
{
    return blocks->base +
           (blocks->varied.lengths ? blocks->varied.offsets[index] : (ptrdiff_t)(index * blocks->length));
}

/* Whether a node's members had better talk to one of them than each to its own partners: they take turns on
 * CPUs, or share the way to other nodes. */
static inline bool company_funnels(const struct company *company)
{
    uint32_t nodes = company->layout->leaders.size;
    return company->all->size > 2 &&
           (company->layout->is_crowded || (nodes > 1 && company->all->size >= 4 * nodes));
}

/* compile.c. The collective has been checked, and the schedule's reducer is set. */
void compile(struct schedule *schedule, const struct company *company, const struct belay_collective *call);
void compile_bridge_bcast(struct schedule *schedule, const struct team *local, const struct team *remote,
                          const struct belay_collective *call);

/* trees.c */
void compile_barrier(struct schedule *schedule, const struct company *company);
void compile_bcast(struct schedule *schedule, const struct company *company, uint32_t root, char *buffer,
                   size_t length);
void compile_bcast_on_node(struct schedule *schedule, const struct layout *layout, char *buffer,
                           size_t length);
/* `whole` counts at the root alone, but every member must agree on `is_regular`. */
void compile_gather(struct schedule *schedule, const struct team *all, uint32_t root, const char *mine,
                    size_t length, const struct blocks *whole, bool is_regular);
void compile_scatter(struct schedule *schedule, const struct team *all, uint32_t root, char *mine,
                     size_t length, const struct blocks *whole, bool is_regular);

/* exchanges.c */
void compile_allgather(struct schedule *schedule, const struct company *company, const char *mine,
                       const struct blocks *whole);
void compile_alltoall(struct schedule *schedule, const struct company *company, const struct blocks *out,
                      const struct blocks *in);
void compile_alltoall_in_place(struct schedule *schedule, const struct team *all, const struct blocks *both);

/* reductions.c. `input` may be `output`, and lengths are in bytes. */
struct operands {
    const char *input;
    char *output;
    size_t length;
};

void compile_reduce(struct schedule *schedule, const struct company *company, uint32_t root,
                    struct operands operands);
void compile_allreduce(struct schedule *schedule, const struct company *company, struct operands operands);
/* Member i's share is `counts[i]` elements, or if that is NULL an equal one. */
void compile_reduce_scatter(struct schedule *schedule, const struct company *company, const size_t *counts,
                            struct operands operands);

/* scans.c */
void compile_scan(struct schedule *schedule, const struct team *all, struct operands operands);
void compile_exscan(struct schedule *schedule, const struct team *all, struct operands operands);
