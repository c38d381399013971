/* Choosing between two ways to copy, by timing both. Which is quicker depends on the CPU, the kernel, and
 * whether two cores share a cache. A virtual machine cannot know that, and the answer changes. */
#pragma once

#include "proto/base/macros.h"

#define CHOICE_TURNS_PER_TRIAL 32 /* of the way that seems slower */

/* Starts as zeros. */
struct choice {
    uint32_t costs[2]; /* ticks for a KiB */
    uint32_t turns;
};

/* Returns 0 or 1. The way that is not `usual` must be ahead by `margin` per cent. */
static inline unsigned choice_make(struct choice *choice, unsigned usual, unsigned margin)
{
    uint32_t other = choice->costs[!usual];
    bool departs = other > 0 && 100 * choice->costs[usual] > (100 + margin) * other;
    return usual ^ departs ^ (++choice->turns % CHOICE_TURNS_PER_TRIAL == 0);
}

static inline void choice_note(struct choice *choice, unsigned way, uint64_t ticks, uint64_t bytes)
{
    uint64_t cost = min_u64(ticks * KIB / bytes, UINT16_MAX), known = choice->costs[way];
    /* One interrupt moves it little. */
    choice->costs[way] = (uint32_t)(known == 0 ? cost : (known + min_u64(cost, 2 * known) + 1) / 2);
}
