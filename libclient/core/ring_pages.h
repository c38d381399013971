/* Bounds the memory of the rings to this node's ranks. A sender counts the pages that it has touched. Over
 * its limit, it gives back those of rings whose frames have all been taken. The receiver needs no word of
 * that, since a slot of zeros holds no frame.
 *
 * It counts only when it rings a doorbell, so the fast path pays nothing. The few rings that a receiver polls
 * may grow uncounted. */
#pragma once

#include "proto/base/list.h"

#include <stdint.h>

struct peer;

struct ring_pages {
    struct list link;
    uint64_t sequence; /* of the ring's end, when it last had no pages */
    uint32_t position;
    uint32_t slot_bytes, payload_bytes;
};

/* At each attach. With `is_logged` there is no limit, since a successor reads old frames. */
void ring_pages_set_limit(bool is_logged, bool has_other_nodes);
/* For a peer on this node: when it has got its ring, and after a frame. */
void ring_pages_adopt(struct peer *peer);
void ring_pages_count(struct peer *peer);
/* After a restart. */
void ring_pages_forget(void);
