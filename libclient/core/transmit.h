/* The way out: writing frames to a peer's ring, and the queues for those that lack credit. */
#pragma once

#include "libclient/core/arena.h"
#include "libclient/core/op.h"
#include "libclient/core/sequencer.h"

/* Claims the ring to the peer, unless it has one. Returns false if the rank is not there, or no ring is free.
 */
bool transmit_connect(struct peer *peer);
void transmit_ring_doorbell(struct peer *peer);

static ALWAYS_INLINE struct frame *transmit_reserve_leaving(struct peer *peer, unsigned kind, size_t length,
                                                            unsigned spare)
{
    return unlikely(peer->log) ? core.sequencer->reserve(peer, kind, length, spare)
                               : ring_reserve(&peer->out, kind, length, spare);
}

/* Returns the slot for a frame that keeps its place among the sends, or NULL. */
static ALWAYS_INLINE struct frame *transmit_reserve(struct peer *peer, unsigned kind, size_t length)
{
    return transmit_reserve_leaving(peer, kind, length, RING_CONTROL_SLOTS);
}

/* Where the payload of the frame that has been reserved goes. */
static ALWAYS_INLINE void *transmit_payload(struct peer *peer, struct frame *frame, unsigned kind,
                                            size_t length)
{
    if (frame_payload_is_inline(kind, length))
        return frame->bytes;
    return unlikely(peer->log) && !sequencer_builds_in_ring(length) ? (void *)(frame + 1)
                                                                    : ring_payload(&peer->out, kind, length);
}

/* What its peer may know of the place of an operation's buffer. */
static inline struct frame_place transmit_place(const struct op *op)
{
    return op->peer->log ? (struct frame_place){0} : arena_place_of(&op->buffer.user);
}

/* Fills in a frame's payload. */
static ALWAYS_INLINE void transmit_copy(struct peer *peer, void *payload, const void *bytes, size_t length)
{
    if (unlikely(length >= HANDOVER_MIN) && !peer->log && !peer->lane_flow)
        copy_handing_over(&peer->handover, payload, bytes, length);
    else
        copy_bytes(payload, bytes, length);
}

static ALWAYS_INLINE void transmit_fill(struct peer *peer, void *payload, struct buffer *buffer,
                                        uint64_t offset, size_t length)
{
    if (likely(buffer_is_contiguous(&buffer->user)))
        transmit_copy(peer, payload, (const char *)buffer->user.base + offset, length);
    else
        buffer_gather(buffer, offset, payload, length);
}

/* After publishing a frame. */
static ALWAYS_INLINE bool transmit_needs_doorbell(const struct peer *peer)
{
    /* No fence: a consumer that stops polling makes one for us. See stop_polling() in inbox.c. */
    atomic_signal_fence(memory_order_seq_cst);
    return unlikely(!atomic_load_explicit(&peer->out.ring->polled, memory_order_relaxed));
}

static ALWAYS_INLINE void transmit_publish_slot(struct peer *peer, unsigned kind, size_t length)
{
    ring_publish(&peer->out, kind, length);
    if (transmit_needs_doorbell(peer))
        transmit_ring_doorbell(peer);
}

static ALWAYS_INLINE void transmit_publish(struct peer *peer, unsigned kind, size_t length)
{
    if (unlikely(peer->log))
        core.sequencer->publish(peer, kind, length);
    else
        transmit_publish_slot(peer, kind, length);
}

/* Sends a frame that has no payload, ahead of everything queued: now, or when credit returns. */
void transmit_control(struct peer *peer, const struct frame *frame);

/* Sends a message or a one-sided request, behind those already queued. It may finish at once. */
void transmit_in_order(struct op *op);

/* A range of bytes that a peer has asked for. */
struct stream_job {
    struct list link;
    /* Sends one frame of it. Returns 1 if more remain, 0 at the end, or -EAGAIN for lack of credit. */
    int (*step)(struct peer *peer, struct stream_job *job);
    bool needs_application; /* its bytes come from a callback */
    bool is_one_sided;
    bool whole;
    bool is_anywhere;
    uint32_t cookie;        /* the asker's */
    uint64_t source;        /* a send's cookie, or a region's key */
    uint64_t base;          /* where a get or a put begins in its region */
    struct frame_span span; /* what remains */
};

void transmit_stream(struct peer *peer, const struct stream_job *job);

/* Sends what credit allows, and returns the number of frames. Unless `wholly`, it leaves alone the sends, and
 * streams that need the application. */
int transmit_flush(struct peer *peer, bool wholly);

/* Drops all that is queued, and fails the sends. */
void transmit_abandon(struct peer *peer, int error);
