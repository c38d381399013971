/* Frames: what one endpoint says to another. SEGMENT_VERSION covers this layout.
 *
 * A large message, from sender S to receiver R:
 *
 *     S -- RTS -->  R                     names the send by its cookie, and says where the bytes are
 *   then, if R can reach S's memory:
 *     S <-- HELP -- R                     R copies chunks from the front, S from the back
 *     S -- PUSHED --> R                   once for each chunk that S copied
 *   and for any range that R cannot reach:
 *     S <-- CTS --  R
 *     S -- DATA or PUSHED --> R
 *   and last, unless one CTS asked for everything:
 *     S <-- DONE -- R
 *
 * Between nodes R can reach nothing, so it sends CTS. If that names the shared heap, S answers with PUSH.
 * So it may for any memory, while a lane over TCP carries its ring. If the lane closes first, the daemons
 * cannot move those bytes: the frame comes with an error, and R asks for them again.
 */
#pragma once

#include "proto/base/macros.h"

#include <stdatomic.h>

#define FRAME_INLINE_MAX 40
#define FRAME_GRANULE (2 * MIB) /* daemons touch and register a heap in aligned pieces of this size */
#define FRAME_COPY_MAX (4 * MIB)
/* A sender may have this much staged for one peer, and takes it back as the frames' credit comes. */
#define FRAME_STAGED_MAX (2 * MIB)

enum frame_kind {
    /* Messages: tag, data. A payload of up to FRAME_INLINE_MAX bytes is in the slot. */
    FRAME_EAGER = 1,
    FRAME_EAGER_SYNC, /* and cookie: answered by DONE when matched */
    FRAME_ACTIVE,     /* the tag selects a handler */

    FRAME_RTS,  /* tag, data, cookie, span (length and place of the source) */
    FRAME_CTS,  /* cookie, data (the receive's cookie), span (range wanted, place of the target) */
    FRAME_HELP, /* as CTS, and tag (the claim word's ticket) and span.chunk */
    /* cookie (the receive's), span.offset, payload. With no cookie it is a part of an eager message, and also
     * has that one's tag, data and span.length. */
    FRAME_DATA,
    FRAME_PUSHED, /* cookie (the receive's), span.length */
    FRAME_DONE,   /* cookie, data (an errno, or 0) */

    /* One-sided requests: tag (the region's key), cookie. */
    FRAME_PUT,      /* span.offset, payload; span.length is what remains of the put, this frame included */
    FRAME_GET,      /* span (the range, and the place of the buffer): answered by GET_DATA or GET_PUSH */
    FRAME_ATOMIC,   /* atomic */
    FRAME_GET_DATA, /* cookie, span.offset (within the get), payload */
    FRAME_RMA_DONE, /* cookie, data (an errno, or 0), tag (an atomic's old value) */

    FRAME_PUT_OFFER, /* a put from the heap to the heap: as FRAME_GET, and span.place. Answered by PUT_FETCH.
                      */

    /* Copies between two heaps: cookie, copy. The bytes have arrived before the frame does. If the ranks are
     * on two nodes their daemons move them, and set `data` to an errno if they cannot. */
    FRAME_PUT_FETCH, /* from the frame's receiver to its sender */
    FRAME_GET_PUSH,
    FRAME_PUSH, /* cookie is the receive's */

    FRAME_KIND_END,
};

enum frame_flag {
    FRAME_WHOLE = 1, /* on CTS: this range is all that is wanted, and no DONE follows */
    /* On CTS: the place may be written although it is not in the heap. On PUSH: only a lane can make this
     * copy. */
    FRAME_ANYWHERE = 2,
    FRAME_BY_RING = 4, /* on HELP: the sender is to give its chunks as FRAME_DATA */
};

/* Where bytes lie in their owner. A hint: whether it can be used is decided anew at each copy. */
struct frame_place {
    uint64_t address; /* 0 if they are not contiguous */
    uint32_t arena;   /* the shared-heap arena that holds them, or 0 */
    uint32_t reserved;
};

struct frame_span {
    uint64_t offset;
    uint64_t length;
    struct frame_place place;
    uint64_t chunk;
};

struct frame_copy {
    uint64_t offset; /* within the transfer */
    uint64_t length;
    uint64_t sender_address, receiver_address; /* of the frame */
    uint32_t sender_arena, receiver_arena;
};

struct frame_atomic {
    uint64_t offset;
    uint64_t operand;
    uint64_t compare;
    uint32_t operation;
    uint32_t width;
};

struct frame {
    _Atomic uint32_t stamp; /* ring_stamp() of the frame's sequence number; written last */
    uint8_t kind;
    uint8_t flags;
    uint16_t length; /* of the payload */
    uint64_t tag;
    uint32_t data;
    uint32_t cookie;
    union {
        unsigned char bytes[FRAME_INLINE_MAX];
        struct frame_span span;
        struct frame_atomic atomic;
        struct frame_copy copy;
    };
};

_Static_assert(sizeof(struct frame) == CACHE_LINE, "a small message is one cache line");

static inline bool frame_payload_is_inline(unsigned kind, size_t length)
{
    return length <= (kind <= FRAME_ACTIVE ? FRAME_INLINE_MAX : 0);
}

static inline bool frame_is_one_sided(unsigned kind)
{
    return kind >= FRAME_PUT && kind != FRAME_PUSH;
}

/* Whether the target's service thread must see it, if the application does not. */
static inline bool frame_is_request(unsigned kind)
{
    return (kind >= FRAME_PUT && kind <= FRAME_ATOMIC) || kind == FRAME_PUT_OFFER;
}

static inline bool frame_is_copy(unsigned kind)
{
    return kind >= FRAME_PUT_FETCH;
}
