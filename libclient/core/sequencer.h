/* What the core asks of a layer that records its course, and can make it take the same one again.
 *
 * With a sequencer the core is a deterministic machine. Its only inputs are the application's calls, which
 * frames each pass delivers, and whether a ring has room; the sequencer sees or supplies the last two. So
 * every byte travels in frames, and the service thread only holds them, unless one-sided access is in use.
 * All of these need the gate.
 */
#pragma once

#include "libclient/core/core.h"

#define SEQUENCER_ENDPOINT (BELAY_ENDPOINTS_MAX - 5) /* its own frames are not in the sequence */

struct sequencer {
    /* Takes the journal's descriptor: at each start of the process, with its peers as they were saved. */
    int (*open)(int journal, struct reason *why);
    /* In a restored process, before that. */
    void (*close)(void);

    /* Sets `peer->log`, unless its frames are not to be in the sequence. */
    void (*adopt)(struct peer *peer);
    /* A ring from the peer has been opened; one to it has been claimed. */
    void (*on_ring_in)(struct peer *peer);
    void (*on_ring_out)(struct peer *peer);

    /* Returns the frames that it has delivered itself, or -1 to have the rings looked at. */
    int (*begin_pass)(void);
    /* Before a frame is delivered, or else held. Each returns true if it has taken the frame. */
    bool (*on_delivery)(struct peer *peer, const struct frame *frame, const void *payload);
    bool (*on_hold)(struct peer *peer, const struct frame *frame, const void *payload);
    /* Whether a pass could do something, apart from delivering frames. */
    bool (*has_work)(void);

    /* For a peer with a log. A payload that is not inline follows the frame, unless it is built in the ring.
     */
    struct frame *(*reserve)(struct peer *peer, unsigned kind, size_t length, unsigned spare);
    void (*publish)(struct peer *peer, unsigned kind, size_t length);

    /* Something has happened that cannot be repeated. `predicate` is of the rank: "uses ...". */
    void (*spoil)(const char *predicate);
    /* A checkpoint's image is about to be taken; it has been committed. */
    void (*cut)(uint32_t attempt);
    void (*commit)(uint32_t attempt);
};

/* The one that this library was built with. */
extern const struct sequencer *const sequencer_built_in;

static inline void sequencer_spoil(const char *predicate)
{
    if (core.sequencer)
        core.sequencer->spoil(predicate);
}

/* From here to the next cut, the service thread works for peers as it does with no sequencer. */
static inline void sequencer_note_one_sided(void)
{
    core.is_one_sided = true;
    sequencer_spoil("uses one-sided access");
}

/* A long payload is logged from the ring, where it is in the cache. */
static ALWAYS_INLINE bool sequencer_builds_in_ring(size_t length)
{
    return length >= 4 * KIB && !attachment.is_replaying;
}
