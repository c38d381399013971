/* The claim word, by which a receiver and its sender divide a copy while they do it.
 *
 * It holds a ticket and the chunks [front, back) that nobody has taken. The receiver takes from the front and
 * the sender from the back, so neither waits for the other: if the sender is computing, the receiver does it
 * all.
 */
#pragma once

#include "proto/base/macros.h"

#include <stdatomic.h>

#define CLAIM_CHUNKS_MAX ((1U << 16) - 1)

static inline uint64_t claim_pack(uint32_t ticket, uint32_t front, uint32_t back)
{
    return (uint64_t)ticket << 32 | front << 16 | back;
}

/* `ticket` is not 0, and differs from the last. */
static inline void claim_open(_Atomic uint64_t *word, uint32_t ticket, uint32_t chunks)
{
    atomic_store(word, claim_pack(ticket, 0, chunks));
}

/* Returns a chunk's number, or -1 if none is left under this ticket. */
static inline int claim_take(_Atomic uint64_t *word, uint32_t ticket, bool from_back)
{
    uint64_t seen = atomic_load(word);
    for (;;) {
        uint32_t front = (seen >> 16) & CLAIM_CHUNKS_MAX;
        uint32_t back = seen & CLAIM_CHUNKS_MAX;
        if (seen >> 32 != ticket || front >= back)
            return -1;
        if (atomic_compare_exchange_weak(word, &seen,
                                         claim_pack(ticket, front + !from_back, back - from_back)))
            return (int)(from_back ? back - 1 : front);
    }
}

/* For the receiver: ends the sharing, and returns the first chunk that the sender has taken. */
static inline uint32_t claim_close(_Atomic uint64_t *word)
{
    return atomic_exchange(word, 0) & CLAIM_CHUNKS_MAX;
}
