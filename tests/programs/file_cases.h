/* Random shapes, and what they mean, worked out a piece at a time with none of the library's code. */
#pragma once

#include "tests/programs/check.h"

#include <belay/io.h>

#define CASE_RUNS_MAX 400

struct shape_case {
    struct belay_run runs[CASE_RUNS_MAX];
    size_t count;
    int64_t extent;
    uint64_t size; /* of one repeat, and never 0 */
};

static inline uint64_t draw(uint64_t *dice, uint64_t bound)
{
    return (mix(*dice += 0x9e3779b97f4a7c15ULL) >> 16) % bound;
}

/* No position is negative. Unless `may_overlap`, each byte lies after the one before it. Pieces and gaps are
 * small multiples of `unit`. */
void shape_case_draw(struct shape_case *shape, uint64_t *dice, uint64_t unit, bool may_overlap);

struct pieces {
    struct belay_piece *list; /* to be freed */
    size_t count;
};

/* The pieces that hold `length` bytes of its stream from `start` on, when it is laid down at `origin`. */
struct pieces shape_case_expand(const struct shape_case *shape, int64_t origin, uint64_t start,
                                uint64_t length);
int64_t pieces_end(struct pieces pieces);
