/* A log is the frames between one of our endpoints and one of a peer's. Its name lasts. */
#pragma once

#include "libclient/core/peer.h"
#include "libclient/core/sequencer.h"

_Static_assert((uint64_t)JOB_LOGGED_RANKS_MAX *BELAY_ENDPOINTS_MAX *BELAY_ENDPOINTS_MAX <= 1ULL << 32,
               "a name fits");

struct peer_log {
    uint32_t name;
    uint64_t refused_at; /* the ring's credit when it last lacked room */

    /* While it is replayed. */
    uint64_t sent_before; /* frames to come that the ring has had already */
    uint64_t
        missing; /* frames that the predecessor took out of the ring, and the peer has yet to send again */
    struct list ready, later; /* frames in hand, before those and after them */
};

static inline uint32_t peer_log_name(uint32_t rank, unsigned theirs, unsigned ours)
{
    return (rank * BELAY_ENDPOINTS_MAX + theirs) * BELAY_ENDPOINTS_MAX + ours;
}

static inline uint32_t peer_log_name_of(const struct peer *peer)
{
    return peer_log_name(peer->link->rank, belay_addr_index(peer->address), peer->endpoint->index);
}

static inline uint32_t peer_log_rank(uint32_t name)
{
    return name / BELAY_ENDPOINTS_MAX / BELAY_ENDPOINTS_MAX;
}

/* Our name for the log that `rank` calls `name`. */
static inline uint32_t peer_log_reversed(uint32_t rank, uint32_t name)
{
    return peer_log_name(rank, name % BELAY_ENDPOINTS_MAX, name / BELAY_ENDPOINTS_MAX % BELAY_ENDPOINTS_MAX);
}

/* NULL means that the library is now broken. */
static inline struct peer *peer_log_peer(uint32_t name)
{
    struct belay_endpoint *endpoint = endpoint_at(name % BELAY_ENDPOINTS_MAX);
    belay_addr_t address = belay_addr(peer_log_rank(name), name / BELAY_ENDPOINTS_MAX % BELAY_ENDPOINTS_MAX);
    return endpoint ? peer_get(endpoint, address) : NULL;
}
