/* Which bytes of a window have been written, so that the holes between them are left alone. */
#pragma once

#include "libclient/io/shape.h"

/* A bit for each grain: the largest power of two that divides every piece's place and length. */
struct coverage {
    uint64_t *bits;
    int64_t low, high;
    unsigned shift;
};

static inline size_t coverage_bytes(uint64_t window)
{
    return round_up(window, 64) / 8;
}

/* The bitwise or of this, for all the stretches, is coverage_open()'s `grain`. They must be ordered. */
uint64_t coverage_grain(const struct stretch *stretch, int64_t low);

void coverage_open(struct coverage *coverage, uint64_t *bits, int64_t low, int64_t high, uint64_t grain);
void coverage_add(struct coverage *coverage, const struct stretch *stretch);

/* The first position from `from` on that is, or is not, covered; or else `high`. */
int64_t coverage_find(const struct coverage *coverage, int64_t from, bool is_covered);
