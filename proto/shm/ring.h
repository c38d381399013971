/* A ring carries frames from one endpoint to another: one producer, one consumer.
 *
 * Each frame takes one slot, and the consumer polls the slot itself. Payloads that do not fit there go to a
 * byte ring behind the slots, so a payload can never pass for a stamp. Both sides place payloads by the same
 * rule, and no offset travels. The producer reads the consumer's credit only when its own copy runs out.
 *
 * Sequence numbers belong to the two endpoints and go on across rings: a new ring starts where the last
 * ended.
 *
 * Rings to and from other nodes are recycled, so that a rank has few however many peers it talks to. Each end
 * of a flow gives its ring up on its own, and the next ring there goes on from the same mark.
 *
 *   outbox   The rank sets WANTED_BACK. The engine has the other end vacate, which yields credit for every
 * frame. The rank then renames the ring, under a new `generation`. inbox    The engine stops writing, and
 * sets VACANT. For the next sender it sets `offer` and OFFERED. The rank takes in what is left, renames the
 * ring, and gives it the mark that it has reached with that sender.
 */
#pragma once

#include "proto/shm/frame.h"

#define RING_SLOTS 256
#define RING_CONTROL_SLOTS 16 /* kept back for control frames */
#define RING_PREFETCH_SLOTS 4
#define RING_PAYLOAD_MIN (64 * KIB)
#define RING_PAYLOAD_MAX (256 * KIB)

/* Fields that different sides write are two lines apart, since CPUs fetch lines in pairs. */
#define RING_APART _Alignas(2 * CACHE_LINE)

enum ring_want {
    RING_WANTS_WAKING = 1,
    RING_WANTS_KICK = 2, /* in an outbox: its service thread has answers to send */
};

enum ring_turn {
    RING_IN_USE,
    RING_WANTED_BACK,
    RING_VACANT,
    RING_OFFERED,
};

struct ring_names {
    uint32_t source_rank;
    uint16_t source_endpoint, target_endpoint;
};

struct ring {
    /* Written by the producer, before it first rings the doorbell. */
    uint32_t source_rank;
    uint16_t source_endpoint;
    uint16_t target_endpoint;
    uint32_t target_rank;        /* in an outbox */
    _Atomic uint32_t is_relayed; /* in an inbox: the engine is its producer. Written last. */
    _Atomic uint32_t turn;       /* ring_turn */
    _Atomic uint32_t generation; /* in an outbox: odd while it is being renamed */
    struct ring_names offer;

    RING_APART _Atomic uint32_t polled; /* the consumer polls this ring: no doorbell is needed */
    _Atomic uint32_t wants_credit;      /* ring_want: the producer sleeps until credit returns */
    RING_APART _Atomic uint64_t credit; /* the consumer's position: frames << 32 | payload bytes */
    RING_APART _Atomic uint64_t claim;  /* the chunks of a shared copy that nobody has taken */
    _Alignas(PAGE_BYTES) struct frame slots[RING_SLOTS];
    unsigned char payload[];
};

/* One side's private view of a ring. */
struct ring_end {
    struct ring *ring; /* NULL until first use, and again after a restart */
    uint64_t sequence; /* frames so far */
    uint32_t position; /* payload bytes so far */
    uint32_t capacity; /* of the payload ring: a power of two */
    /* The producer's copy of the credit: how far it may go. */
    uint64_t sequence_limit;
    uint32_t position_limit;
};

/* Odd, so that a fresh slot never holds a valid one. */
static inline uint32_t ring_stamp(uint64_t sequence)
{
    return (uint32_t)sequence << 1 | 1;
}

static inline size_t ring_bytes(uint32_t capacity)
{
    return sizeof(struct ring) + capacity;
}

static inline uint32_t ring_payload_max(uint32_t capacity)
{
    return (uint32_t)min_u64(capacity / 4, 32 * KIB);
}

/* Where a payload begins: at `position`, or at the next lap if it would cross the end. */
static inline uint32_t ring_payload_start(const struct ring_end *end, size_t length)
{
    uint32_t room = end->capacity - (end->position & (end->capacity - 1));
    return length <= room ? end->position : end->position + room;
}

static inline uint32_t ring_payload_end(const struct ring_end *end, size_t length)
{
    return ring_payload_start(end, length) + (uint32_t)round_up(length, CACHE_LINE);
}

static inline struct frame *ring_slot(const struct ring_end *end)
{
    return &end->ring->slots[end->sequence % RING_SLOTS];
}

/* The payload of the frame in the current slot. */
static inline unsigned char *ring_payload(const struct ring_end *end, unsigned kind, size_t length)
{
    if (frame_payload_is_inline(kind, length))
        return ring_slot(end)->bytes;
    return end->ring->payload + (ring_payload_start(end, length) & (end->capacity - 1));
}

static inline void ring_step(struct ring_end *end, unsigned kind, size_t length)
{
    if (!frame_payload_is_inline(kind, length))
        end->position = ring_payload_end(end, length);
    end->sequence++;
}

/* How far this side has got, as a credit word. */
static inline uint64_t ring_mark(const struct ring_end *end)
{
    return end->sequence << 32 | end->position;
}

/* Whether a mark that is not trusted lies between two that are. */
static inline bool ring_mark_is_between(uint64_t mark, uint64_t first, uint64_t last)
{
    return (uint32_t)((mark >> 32) - (first >> 32)) <= (uint32_t)((last >> 32) - (first >> 32)) &&
           (uint32_t)(mark - first) <= (uint32_t)(last - first) && mark % CACHE_LINE == 0;
}

/* Takes a ring up where a mark says. Only the low half of a sequence number is ever compared. */
static inline void ring_seek(struct ring_end *end, uint64_t mark)
{
    end->sequence = mark >> 32;
    end->position = (uint32_t)mark & ~(uint32_t)(CACHE_LINE - 1);
}

static inline void ring_return_credit(const struct ring_end *consumer)
{
    /* Release: the frames have been read. Pairs with the acquire in ring_read_credit(). */
    atomic_store_explicit(&consumer->ring->credit, ring_mark(consumer), memory_order_release);
}

static inline void ring_set_credit(struct ring_end *producer, uint64_t credit)
{
    uint32_t in_ring = (uint32_t)producer->sequence - (uint32_t)(credit >> 32);
    producer->sequence_limit = producer->sequence - in_ring + RING_SLOTS;
    producer->position_limit = (uint32_t)credit + producer->capacity;
}

static inline void ring_read_credit(struct ring_end *producer)
{
    ring_set_credit(producer, atomic_load_explicit(&producer->ring->credit, memory_order_acquire));
}

static inline void ring_open_consumer(struct ring_end *consumer, struct ring *ring, uint32_t capacity)
{
    consumer->ring = ring;
    consumer->capacity = capacity;
}

static inline void ring_open_producer(struct ring_end *producer, struct ring *ring, uint32_t capacity)
{
    ring_open_consumer(producer, ring, capacity);
    ring_return_credit(producer); /* the consumer does not know the ring yet */
    ring_read_credit(producer);
}

/* Whether the producer's copy of the credit covers a frame, with `spare` slots left over. */
static inline bool ring_has_room(const struct ring_end *producer, unsigned kind, size_t length,
                                 unsigned spare)
{
    return producer->sequence + spare < producer->sequence_limit &&
           (frame_payload_is_inline(kind, length) ||
            (int32_t)(producer->position_limit - ring_payload_end(producer, length)) >= 0);
}

/* Returns the slot to fill, or NULL for lack of credit. */
static inline struct frame *ring_reserve(struct ring_end *producer, unsigned kind, size_t length,
                                         unsigned spare)
{
    if (unlikely(!ring_has_room(producer, kind, length, spare))) {
        ring_read_credit(producer);
        if (!ring_has_room(producer, kind, length, spare))
            return NULL;
    }
    return ring_slot(producer);
}

static inline void ring_publish(struct ring_end *producer, unsigned kind, size_t length)
{
    struct frame *frame = ring_slot(producer);
    frame->kind = (uint8_t)kind;
    frame->length = (uint16_t)length;
    /* Release: the frame and its payload are whole. Pairs with the acquire in ring_peek(). */
    atomic_store_explicit(&frame->stamp, ring_stamp(producer->sequence), memory_order_release);
    ring_step(producer, kind, length);
    /* Stores leave a core in order, so without this each slot's miss would wait for the last one's. */
    __asm__("prefetchw %0"
            :
            : "m"(producer->ring->slots[(producer->sequence + RING_PREFETCH_SLOTS) % RING_SLOTS]));
}

/* Returns the next frame, or NULL. It stays in the ring until ring_step() and ring_return_credit(). */
static inline const struct frame *ring_peek(const struct ring_end *consumer)
{
    const struct frame *frame = ring_slot(consumer);
    uint32_t stamp = atomic_load_explicit(&frame->stamp, memory_order_acquire);
    return stamp == ring_stamp(consumer->sequence) ? frame : NULL;
}

/* For a ring that nobody writes or reads any more. The slots that have been used end at this side's own. */
static inline void ring_wipe(const struct ring_end *end)
{
    for (uint64_t back = 1; back <= RING_SLOTS; back++) {
        _Atomic uint32_t *stamp = &end->ring->slots[(end->sequence - back) % RING_SLOTS].stamp;
        if (atomic_load_explicit(stamp, memory_order_relaxed) == 0)
            break;
        atomic_store_explicit(stamp, 0, memory_order_relaxed);
    }
}

/* Steps over all that has been published, in a ring that anyone may have scribbled on. */
static inline void ring_skip_published(struct ring_end *end)
{
    const volatile struct frame *frame;
    for (unsigned frames = 0; frames < RING_SLOTS && (frame = ring_peek(end)); frames++)
        ring_step(end, frame->kind, frame->length);
}
