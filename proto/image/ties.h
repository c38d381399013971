/* Ranks that a restart must keep on one node. A node's ranks are consecutive, so a bit for each says enough.
 */
#pragma once

#include "proto/control/control.h"

struct rank_ties {
    uint8_t bits[JOB_RANKS_MAX / 8];
    /* For each number past the ranks': 0, or 1 more than the rank in whose tree that process was spawned. */
    uint32_t spawned_in[JOB_GUESTS_MAX];
};

/* Whether it must be where the rank before it is. */
static inline bool ties_hold(const struct rank_ties *ties, uint32_t rank)
{
    return rank < JOB_RANKS_MAX && ties->bits[rank / 8] >> rank % 8 & 1;
}

static inline void ties_add(struct rank_ties *ties, uint32_t first, uint32_t end)
{
    for (uint32_t rank = first + 1; rank < end; rank++)
        ties->bits[rank / 8] |= (uint8_t)(1 << rank % 8);
}

/* The end of the run of ranks that are tied to this one. */
static inline uint32_t ties_end(const struct rank_ties *ties, uint32_t rank)
{
    while (ties_hold(ties, ++rank))
        continue;
    return rank;
}
