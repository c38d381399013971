/* Peers on other nodes that have no rings and nothing to do are freed, once there are many. Their counts stay
 * on their endpoint's shelf, which takes a twentieth of the room. */
#pragma once

#include "libclient/core/peer.h"

struct shelved {
    uint64_t sent, received; /* frames */
    uint32_t out_position, in_position;
    uint32_t last_cookie;
};

/* For each peer that is made. */
void shelf_give_back(struct peer *peer);
/* From the application's progress, where no caller has a peer in hand. */
void shelf_take_idle_peers(void);

struct frame_counts {
    uint64_t sent, received;
};

/* Of all shelved peers. */
struct frame_counts shelf_counts(void);
/* After a restart. */
void shelf_forget_positions(void);
