/* A peer is one of our endpoints' whole relation with one other endpoint: two rings, and what waits for them.
 */
#pragma once

#include "libclient/core/copy.h"
#include "libclient/core/link.h"
#include "libclient/core/ring_pages.h"

/* The receiver's invitation to share a copy. */
struct help {
    uint32_t ticket; /* 0 if there is none */
    uint32_t send_cookie;
    uint32_t receive_cookie;
    struct frame_span span;
    bool is_by_ring;
};

struct peer {
    belay_addr_t address;
    struct peer *next_of_rank;
    int error;            /* why operations that name it fail, or 0 */
    bool clear;           /* it has a ring, and no send is queued: a new one may go straight out */
    bool lacks_room;      /* as a sequencer last answered */
    struct peer_log *log; /* the sequencer's, or NULL */
    struct ring_end out;
    uint32_t out_index;
    struct lane_flow *lane_flow; /* NULL unless one of its rings is lent to a lane */

    struct ring_end in;
    uint32_t in_index;
    uint32_t keepsakes; /* messages and held frames that point to it */
    struct belay_endpoint *endpoint;
    bool watched;
    bool polled;
    uint32_t heat; /* frames since it was last reviewed */

    struct link *link;
    struct list busy; /* empty while it is not on core.busy */
    struct list controls;
    struct list sends;
    struct list streams;
    struct list pulls;
    uint32_t patient_until; /* for the first of those: see leaves_it_to_sender() */
    struct help help;
    /* The message whose last part has yet to come, or the receive that has taken its first. */
    struct belay_message *partial;
    uint32_t parts_cookie;
    struct choice handover;      /* of payloads, in its ring */
    struct choice large_ways[3]; /* for its large messages, by size: the kernel's copy, or the ring */

    struct map awaited; /* operations that wait for a frame from it, by cookie */
    uint32_t last_cookie;
    uint32_t last_ticket;
    uint32_t one_sided_pending;
    uint32_t puts_offered; /* that it has yet to fetch: other one-sided requests must not pass them */
    uint64_t staged_bytes;
    struct ring_pages pages; /* of its ring, on this node */
    struct list all;
};

/* Finds or makes it. NULL means that the library is now broken. */
struct peer *peer_get(struct belay_endpoint *endpoint, belay_addr_t address);

/* The same for an address from the application. Returns NULL with `*error` and belay_error() set. */
struct peer *peer_lookup_slowly(struct belay_endpoint *endpoint, belay_addr_t address, int *error);

/* Finds it if it is the first of its rank that this open endpoint has met. */
static ALWAYS_INLINE struct peer *peer_find_quickly(const struct belay_endpoint *endpoint,
                                                    belay_addr_t address)
{
    if (unlikely(belay_addr_rank(address) >= core.ranks_known || endpoint->state != ENDPOINT_OPEN))
        return NULL;
    struct peer *peer = endpoint->peers[belay_addr_rank(address)];
    return likely(peer && peer->address == address) ? peer : NULL;
}

static ALWAYS_INLINE struct peer *peer_lookup(struct belay_endpoint *endpoint, belay_addr_t address,
                                              int *error)
{
    struct peer *peer = peer_find_quickly(endpoint, address);
    return likely(peer) ? peer : peer_lookup_slowly(endpoint, address, error);
}

/* Makes it the ring to the peer. */
void peer_name_ring(struct peer *peer, struct ring *ring);

/* Sets belay_error() for an error that concerns this endpoint, and returns it. */
int peer_report(belay_addr_t address, int error);

static inline void peer_mark_busy(struct peer *peer)
{
    if (list_is_empty(&peer->busy))
        list_append(&core.busy, &peer->busy);
    core_stir();
}

static inline bool peer_has_work(const struct peer *peer)
{
    return !list_is_empty(&peer->controls) || !list_is_empty(&peer->sends) ||
           !list_is_empty(&peer->streams) || !list_is_empty(&peer->pulls) || peer->help.ticket != 0;
}

/* Whether nothing is queued for it, and nothing awaited from it. */
static inline bool peer_is_settled(const struct peer *peer)
{
    return !peer_has_work(peer) && peer->awaited.count == 0;
}

/* After a restart: rings are gone, and the sequence numbers go on. */
void peers_forget_rings(void);
