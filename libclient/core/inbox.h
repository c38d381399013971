/* The way in: which rings to look at, and what becomes of their frames.
 *
 * A quiet ring's producer rings the doorbell for each frame. A busy ring is polled, and its producer does
 * nothing more than write the slot.
 */
#pragma once

#include "libclient/core/peer.h"

enum intake {
    INTAKE_SOME,      /* deliver, but pause at a message that nobody waits for, as its receive may be next */
    INTAKE_SEQUENCED, /* the same, past a sequencer */
    INTAKE_ALL,       /* deliver all that is there */
    INTAKE_SERVICE,   /* for the service thread: deliver one-sided frames and layers', and hold the rest */
    INTAKE_HOLD,      /* for a checkpoint: hold every frame, with no matching, reply or callback */
};

/* Each returns the number of frames. Held frames must be delivered before the rings are looked at again. */
int inbox_poll(void);
int inbox_poll_in_sequence(void);
int inbox_take(enum intake intake);
int inbox_deliver_held(bool by_service);
/* Holds them anew, since whether there is a sequencer may have changed. */
void inbox_sort_held(void);
/* For the sequencer: a frame that it had taken. */
void inbox_hold(struct peer *peer, const struct frame *frame, const void *payload);
void inbox_deliver(struct peer *peer, const struct frame *frame, const void *payload);
/* How many have been delivered so far. It wraps around. */
unsigned inbox_one_sided_frames(void);

/* Makes every producer use the doorbell. Returns whether any did not, in which case the caller must
 * fence_all_ranks() and look at the rings once more. */
bool inbox_stop_polling(void);
/* Stops polling rings that have gone quiet since the last call. */
void inbox_review(void);

/* For a lane, which writes to a ring itself and rings no doorbell. The first returns NULL if there is no such
 * ring. */
struct peer *inbox_peer_at(uint32_t index);

static inline void inbox_watch(struct peer *peer)
{
    if (!peer->watched)
        core.watched[core.watched_count++] = peer;
    peer->watched = true;
}

/* For a process that has taken the inbox over: finds the rings that its predecessor had been told of. */
void inbox_find_rings(void);
/* After a restart. */
void inbox_forget_rings(void);
