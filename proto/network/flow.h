/* A ring's frames as WIRE_FRAME records, for whoever carries them to another node: an engine, or a lane. */
#pragma once

#include "proto/network/wire.h"
#include "proto/shm/ring.h"

#include <string.h>

/* Credit may be a message of its own, so it waits until this share of the ring is in use. The sender never
 * lacks room before then. */
#define FLOW_OWED_SHARE 3

static inline size_t flow_record_length(unsigned kind, size_t length)
{
    bool is_cut = kind <= FRAME_ACTIVE && length <= FRAME_INLINE_MAX;
    return (is_cut ? offsetof(struct frame, bytes) : sizeof(struct frame)) +
           round_up(length, sizeof(uint64_t));
}

/* A few words, for which a call would cost more than the copy. */
static ALWAYS_INLINE void flow_copy_words(void *target, const void *source, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        memcpy((char *)target + at, (const char *)source + at, sizeof(uint64_t));
        __asm__(""); /* or the loop would be made a call again */
    }
}

/* Fills in a record's body. `frame` is the one at the cursor, or a copy of it. */
static ALWAYS_INLINE void flow_write(void *body, const struct frame *frame, const struct ring_end *cursor)
{
    size_t length = flow_record_length(frame->kind, frame->length);
    if (frame_payload_is_inline(frame->kind, frame->length)) {
        flow_copy_words(body, frame, length);
        return;
    }
    memcpy(body, frame, sizeof(*frame));
    memcpy((char *)body + sizeof(*frame), ring_payload(cursor, frame->kind, frame->length),
           length - sizeof(*frame));
}

/* Publishes the record's frame, and returns it as it stands in the record; or NULL if it cannot be the ring's
 * next. */
static ALWAYS_INLINE const struct frame *flow_land(struct ring_end *producer,
                                                   const struct wire_record *record)
{
    const struct frame *frame = (const void *)(record + 1);
    if (record->length < offsetof(struct frame, bytes))
        return NULL;
    unsigned kind = frame->kind;
    size_t length = frame->length;
    if (frame->stamp != ring_stamp(producer->sequence) || length > ring_payload_max(producer->capacity) ||
        record->length != flow_record_length(kind, length) || !ring_has_room(producer, kind, length, 0))
        return NULL;
    struct frame *slot = ring_slot(producer);
    size_t fields = offsetof(struct frame, tag);
    slot->flags = frame->flags;
    flow_copy_words(&slot->tag, &frame->tag, min_u64(record->length, sizeof(*frame)) - fields);
    if (!frame_payload_is_inline(kind, length))
        memcpy(ring_payload(producer, kind, length), frame + 1, length);
    ring_publish(producer, kind, length);
    return frame;
}

/* Takes up the writing of a ring where whoever wrote it last had stopped. Returns its credit. */
static inline uint64_t flow_take_up(struct ring_end *end, struct ring *ring, uint32_t capacity)
{
    ring_open_consumer(end, ring, capacity);
    ring_seek(end, atomic_load(&ring->credit));
    uint64_t credit = ring_mark(end);
    ring_skip_published(end);
    ring_set_credit(end, credit);
    return credit;
}

/* Whether two marks are this share of a ring apart. */
static inline bool flow_marks_differ(const struct ring_end *end, uint64_t earlier, uint64_t later,
                                     unsigned share)
{
    return (uint32_t)((later >> 32) - (earlier >> 32)) >= RING_SLOTS / share ||
           (uint32_t)(later - earlier) >= end->capacity / share;
}

/* Whether a mark is at or past this count of frames. */
static inline bool flow_has_reached(uint64_t mark, uint32_t frames)
{
    return (int32_t)((uint32_t)(mark >> 32) - frames) >= 0;
}
