/* An operation: the library's side of a request, kept inside the caller's struct belay_request. */
#pragma once

#include "libclient/core/buffer.h"
#include "libclient/core/interpose.h"
#include "libclient/core/peer.h"

enum op_kind {
    OP_RECEIVE,
    OP_SEND,
    OP_ONCE, /* an offer, a fetch, a claimed receive or a layer's work, which cannot be started again */
    /* The library owns the request for these. */
    OP_DESCRIPTOR,
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
};

/*  DONE -> POSTED ---------> AWAITING -> FINISHED -> DONE
 *       \> QUEUED (a send) /          (callback due)          Any step may be skipped. */
enum op_state {
    OP_DONE,
    OP_POSTED,
    OP_QUEUED,
    OP_AWAITING,
    OP_FINISHED,
};

struct op_pull {
    uint64_t landed; /* bytes in the buffer, by whichever side */
    uint64_t next;   /* what this side has yet to copy, unless the claim word is open */
    uint64_t limit;
    uint64_t chunk;
    struct frame_place source;
    uint32_t send_cookie;
    uint32_t ticket; /* non-zero while the claim word is open */
    uint32_t began;  /* in coarse ticks */
    bool begun;
    bool is_timed;
    bool is_by_ring;
    bool streamed_whole;
};

struct op_one_sided {
    struct frame_atomic atomic; /* its offset serves put and get too */
    uint64_t moved;
    uint64_t *old;
    struct belay_counter *counter;
    bool is_offered;
};

struct op {
    /* The key holds any operation's peer and tag, and its link serves whichever list the operation is on. */
    struct match_receive match;
    struct buffer buffer;
    struct belay_endpoint *endpoint;
    _Atomic uint8_t state;
    uint8_t kind;
    uint8_t send_flags;
    bool is_layers; /* its callback runs under the gate */
    uint32_t data;
    struct peer *peer;
    uint32_t cookie;       /* non-zero while it is in peer->awaited */
    int32_t copy_error;    /* this and the next are set along with the cookie */
    unsigned char *window; /* in the staging area, for a receive from another node */
    /* While it is queued: writes its next frame, and takes it off the queue after the last. False if it must
     * wait. */
    bool (*write)(struct op *op);
    union {
        uint64_t sent; /* of a message that goes in parts */
        struct op_pull pull;
        struct op_one_sided one_sided;
    };
};

_Static_assert(sizeof(struct op) <= sizeof(((struct belay_request *)0)->internal),
               "the ABI's room for an op");

struct belay_descriptor {
    struct belay_request request;
    struct belay_endpoint *endpoint;
    void *bytes;
    size_t capacity;
};

void descriptor_free(struct belay_descriptor *descriptor);

static inline void counter_note_error(struct belay_counter *counter, int error)
{
    if (error < 0 && counter->error == 0)
        counter->error = error;
}

/* Only the gate's holder writes a counter. Release: pairs with the acquire in belay_counter_pending(). */
static inline void counter_add_pending(struct belay_counter *counter, int64_t amount)
{
    __atomic_store_n(&counter->pending, counter->pending + amount, __ATOMIC_RELEASE);
}

static ALWAYS_INLINE struct op *op_of(struct belay_request *request)
{
    return (struct op *)request->internal;
}

static ALWAYS_INLINE struct belay_request *request_of(struct op *op)
{
    return CONTAINER_OF(op, struct belay_request, internal);
}

static ALWAYS_INLINE struct list *op_link(struct op *op)
{
    return &op->match.key.link;
}

static ALWAYS_INLINE struct op *op_from_link(struct list *link)
{
    return CONTAINER_OF(link, struct op, match.key.link);
}

static ALWAYS_INLINE enum op_state op_state(const struct op *op)
{
    return atomic_load_explicit(&op->state, memory_order_relaxed);
}

/* Release: with OP_DONE, hands the request and its buffer back. Pairs with the acquire in belay_is_done(). */
static ALWAYS_INLINE void op_set_state(struct op *op, enum op_state state)
{
    atomic_store_explicit(&op->state, (uint8_t)state, memory_order_release);
}

static ALWAYS_INLINE struct op *op_init(struct belay_request *request, enum op_kind kind,
                                        struct belay_endpoint *endpoint, belay_addr_t peer, uint64_t tag,
                                        const struct belay_buffer *buffer)
{
    struct op *op = op_of(request);
    op->match.key.source = peer;
    op->match.key.tag = tag;
    /* By field, as the caller has just stored them: a wider load would wait until they are in the cache. */
    op->buffer.user.base = buffer->base;
    op->buffer.user.length = buffer->length;
    op->buffer.user.iov_count = buffer->iov_count;
    op->buffer.user.copy = buffer->copy;
    op->endpoint = endpoint;
    op->kind = (uint8_t)kind;
    op->is_layers = false;
    op->cookie = 0;
    op_set_state(op, OP_DONE);
    return op;
}

/* Fills in the status for a message of `length` bytes, and returns how many of them fit. */
static ALWAYS_INLINE size_t receive_describe(struct op *op, const struct peer *peer, uint64_t tag,
                                             uint32_t data, uint64_t length)
{
    struct belay_status *status = &request_of(op)->status;
    status->data = data;
    status->peer = peer->address;
    status->tag = tag;
    status->sent_length = length;
    status->length = min_u64(length, op->buffer.user.length);
    return status->length;
}

/* Ends an operation of the application's that is on no list and has no cookie. */
static ALWAYS_INLINE void op_finish_simply(struct op *op, int error)
{
    struct belay_request *request = request_of(op);
    request->status.error = error;
    if (unlikely(core.tells_done))
        interposers_tell_done(request);
    if (request->on_done) {
        op_set_state(op, OP_FINISHED);
        list_append(op->is_layers ? &core.layers_finished : &core.finished, op_link(op));
    } else {
        op_set_state(op, OP_DONE);
    }
    core_stir();
}

/* Ends any operation that is on no list. */
void op_finish(struct op *op, int error);

/* Gives it a cookie under which op->peer's frames find it. False means that the library is now broken. */
bool op_await(struct op *op);

static inline struct op *op_awaiting(struct peer *peer, uint32_t cookie)
{
    return map_find(&peer->awaited, cookie);
}

/* What the call that started `op` returns: BELAY_DONE, with no callback, if it has finished already. */
static inline int op_started(struct op *op)
{
    if (op_state(op) == OP_FINISHED) {
        list_remove(op_link(op));
        op_set_state(op, OP_DONE);
    }
    return op_state(op) == OP_DONE ? BELAY_DONE : 0;
}

/* For a call that could not start it. Returns `error`. */
static inline int op_refuse(struct op *op, int error)
{
    request_of(op)->status = (struct belay_status){.error = error, .peer = op->match.key.source};
    return error;
}
