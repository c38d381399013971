/* A fabric is a kind of network and the key that admits peers to it. Jobs that have both in common share its
 * links, and no others can reach its memory.
 *
 * It has a rail, which is one open driver, for each of its best ports or for each thread, whichever are more.
 * Two daemons have up to that many links, each in a slot of its own. Further rails stand by: slower ports,
 * and TCP.
 */
#pragma once

#include "daemon/engine/state.h"
#include "proto/base/list.h"

#define FABRIC_SLOTS_MAX ENGINE_THREADS_MAX

/* One thread at a time serves all that is on a rail. */
struct rail {
    _Alignas(2 * CACHE_LINE) struct list link; /* among engine.rails, once it is open */
    enum driver_kind kind;
    struct driver_port port;
    struct driver_settings settings;
    struct driver *driver; /* NULL until it is first used */
    ev_io waker;
    struct list sending, receiving; /* flows that need looking at */
    struct list unflushed;          /* links */
    struct list put_off;            /* messages that wait for the engine to be alone */
    bool needs_engine_alone;
};

struct fabric {
    struct list link;
    uint32_t driver; /* as in a layout */
    unsigned char key[NODE_KEY_BYTES];
    uint64_t fingerprint;
    const struct driver_events *events;
    struct list jobs;
    struct list links;
    uint64_t link_resets;
    unsigned port_count, best_count, slot_count, rail_count;
    struct rail rails[FABRIC_SLOTS_MAX + DRIVER_PORTS_MAX];
};

uint64_t key_fingerprint(const unsigned char key[NODE_KEY_BYTES]);

/* Finds or opens it. */
int fabric_get(uint32_t driver, const unsigned char key[NODE_KEY_BYTES], const struct driver_events *events,
               struct fabric **fabric, struct reason *why);
struct fabric *fabric_find(uint32_t driver, uint64_t fingerprint);
void fabric_close_if_unused(struct fabric *fabric);
struct driver_counters fabric_counters(const struct fabric *fabric);

/* Returns their number, or an error if there is none. */
int fabric_find_ports(enum driver_kind kind, struct driver_port ports[DRIVER_PORTS_MAX], struct reason *why);

/* The rail by which a slot uses one of the fabric's ports. */
struct rail *fabric_rail(struct fabric *fabric, unsigned slot, unsigned port);
/* NULL unless it may fall back. */
struct rail *fabric_tcp_rail(struct fabric *fabric);
/* Opens its driver too, if need be. */
int rail_open_link(struct fabric *fabric, struct rail *rail, void *context, struct driver_link **link,
                   struct driver_card *card, struct reason *why);

/* For work that touches what rails share. Returns true if that has to wait until the other threads have
 * stopped. */
static inline bool rail_must_wait(struct rail *rail)
{
    rail->needs_engine_alone |= engine.is_shared;
    return engine.is_shared;
}
