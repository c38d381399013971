/* Receiving tagged and active messages: where frames meet posted receives. */
#pragma once

#include "libclient/core/op.h"

/* A message that no receive or handler has taken yet. */
struct belay_message {
    struct match_message match; /* outside matching, `arrival` links it to whichever list keeps it */
    struct peer *peer;
    uint64_t length;
    uint32_t data;
    uint32_t cookie;
    uint8_t kind;
    struct frame_place place; /* for FRAME_RTS */
    _Alignas(16) unsigned char payload[];
};

/* Returns as belay_recv() does. */
int receive_start(struct op *op);

void receive_withdraw(struct op *op, int error);
/* Withdraws the receives that name `source`, or all of them for BELAY_ANY_SOURCE. */
void receive_fail_posted(struct belay_endpoint *endpoint, belay_addr_t source, int error);
/* Withdraws the receives that name a rank which has ended. */
void receive_fail_from_gone(struct belay_endpoint *endpoint);
/* For a closing endpoint: drops its messages, and tells the senders that wait for an answer. */
void receive_refuse_messages(struct belay_endpoint *endpoint);

/* The same for messages with such tags, now and for good. It also withdraws their receives. */
void receive_refuse_tags(struct belay_endpoint *endpoint, uint64_t tag, uint64_t ignore);

static ALWAYS_INLINE void receive_eager(struct op *op, const struct peer *peer, uint64_t tag, uint32_t data,
                                        const void *payload, size_t length)
{
    size_t fits = receive_describe(op, peer, tag, data, length);
    buffer_write(&op->buffer, 0, payload, fits);
    op_finish_simply(op, fits < length ? -EMSGSIZE : 0);
}

void receive_keep_unexpected(struct peer *peer, const struct frame *frame, const void *payload);

/* Takes in a FRAME_EAGER. Returns whether a receive was waiting for it. */
static ALWAYS_INLINE bool receive_on_eager(struct peer *peer, const struct frame *frame, const void *payload,
                                           size_t length)
{
    uint64_t tag = frame->tag;
    struct op *op = (struct op *)match_take_receive(&peer->endpoint->matcher, peer->address, tag);
    if (likely(op))
        receive_eager(op, peer, tag, frame->data, payload, length);
    else
        receive_keep_unexpected(peer, frame, payload);
    return op;
}

/* A FRAME_DATA with no cookie. The message is matched at its first part, or else at its last. */
void receive_on_part(struct peer *peer, const struct frame *frame, const void *payload);
/* FRAME_EAGER_SYNC and FRAME_RTS. */
void receive_on_rendezvous(struct peer *peer, const struct frame *frame, const void *payload);
void receive_on_active(struct peer *peer, const struct frame *frame, const void *payload);

/* Runs the handlers of active messages, leaving the gate for each. Returns as gate_enter() does. */
int receive_run_handlers(void);
