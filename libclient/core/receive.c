#include "libclient/core/receive.h"

#include "libclient/core/transfer.h"

/* Active messages whose handlers are due. */
static struct list active = {&active, &active};

static struct belay_message *message_from_arrival(struct list *node)
{
    return CONTAINER_OF(node, struct belay_message, match.arrival);
}

static size_t message_bytes(unsigned kind, uint64_t length)
{
    return sizeof(struct belay_message) + (kind == FRAME_RTS ? 0 : length);
}

static struct belay_message *message_new(struct peer *peer, const struct frame *frame, const void *payload)
{
    uint64_t length = frame->kind == FRAME_RTS ? frame->span.length : frame->length;
    struct belay_message *message = core_alloc(message_bytes(frame->kind, length));
    if (!message)
        return NULL;
    message->match.key.source = peer->address;
    message->match.key.tag = frame->tag;
    message->peer = peer;
    peer->keepsakes++;
    message->length = length;
    message->data = frame->data;
    message->cookie = frame->cookie;
    message->kind = frame->kind;
    if (frame->kind == FRAME_RTS)
        message->place = frame->span.place;
    else
        copy_bytes(message->payload, payload, length);
    return message;
}

static void message_free(struct belay_message *message)
{
    message->peer->keepsakes--;
    pool_free(message, message_bytes(message->kind, message->length));
}

static struct belay_status message_status(const struct belay_message *message)
{
    return (struct belay_status){.data = message->data,
                                 .peer = message->peer->address,
                                 .tag = message->match.key.tag,
                                 .length = message->length,
                                 .sent_length = message->length};
}

static void message_refuse(struct belay_message *message)
{
    if (message->kind == FRAME_RTS || message->kind == FRAME_EAGER_SYNC)
        transfer_answer(message->peer, message->cookie, -ECONNRESET);
    message_free(message);
}

static bool is_refused(const struct belay_endpoint *endpoint, uint64_t tag)
{
    const struct refusal *refusal = endpoint->refusals;
    while (refusal && ((refusal->tag ^ tag) & ~refusal->ignore) != 0)
        refusal = refusal->next;
    return refusal;
}

static void keep(struct belay_message *message)
{
    struct belay_endpoint *endpoint = message->peer->endpoint;
    if (endpoint->state > ENDPOINT_OPEN || is_refused(endpoint, message->match.key.tag))
        message_refuse(message);
    else
        match_add_message(&endpoint->matcher, &message->match);
    core_stir();
}

void receive_keep_unexpected(struct peer *peer, const struct frame *frame, const void *payload)
{
    struct belay_message *message = message_new(peer, frame, payload);
    if (message)
        keep(message);
}

/* A receive that waits already takes the parts as they come. */
static void begin_parts(struct peer *peer, const struct frame *frame)
{
    struct op *op = (struct op *)match_take_receive(&peer->endpoint->matcher, peer->address, frame->tag);
    if (op) {
        receive_describe(op, peer, frame->tag, frame->data, frame->span.length);
        op->peer = peer;
        peer->parts_cookie = op_await(op) ? op->cookie : 0;
        list_init(op_link(op));
        buffer_rewind(&op->buffer);
    } else if ((peer->partial = core_alloc(message_bytes(FRAME_EAGER, frame->span.length)))) {
        peer->partial->match.key.source = peer->address;
        peer->partial->match.key.tag = frame->tag;
        peer->partial->peer = peer;
        peer->keepsakes++;
        peer->partial->length = frame->span.length;
        peer->partial->data = frame->data;
        peer->partial->kind = FRAME_EAGER;
    }
}

static void take_part(struct op *op, const struct frame *frame, const void *payload)
{
    const struct belay_status *status = &request_of(op)->status;
    uint64_t offset = frame->span.offset;
    if (offset < status->length)
        buffer_write(&op->buffer, offset, payload, min_u64(frame->length, status->length - offset));
    if (offset + frame->length < status->sent_length)
        return;
    op->peer->parts_cookie = 0;
    op_finish(op, status->length < status->sent_length ? -EMSGSIZE : 0);
}

void receive_on_part(struct peer *peer, const struct frame *frame, const void *payload)
{
    if (frame->span.offset == 0)
        begin_parts(peer, frame);
    struct op *op = peer->parts_cookie != 0 ? op_awaiting(peer, peer->parts_cookie) : NULL;
    if (op)
        take_part(op, frame, payload);
    struct belay_message *message = peer->partial;
    if (!message || !range_fits(frame->span.offset, frame->length, message->length))
        return;
    copy_bytes(message->payload + frame->span.offset, payload, frame->length);
    if (frame->span.offset + frame->length < message->length)
        return;
    peer->partial = NULL;
    if ((op = (struct op *)match_take_receive(&peer->endpoint->matcher, peer->address, frame->tag))) {
        receive_eager(op, peer, frame->tag, frame->data, message->payload, message->length);
        message_free(message);
    } else {
        keep(message);
    }
}

void receive_on_rendezvous(struct peer *peer, const struct frame *frame, const void *payload)
{
    struct op *op = (struct op *)match_take_receive(&peer->endpoint->matcher, peer->address, frame->tag);
    if (!op) {
        receive_keep_unexpected(peer, frame, payload);
    } else if (frame->kind == FRAME_RTS) {
        receive_describe(op, peer, frame->tag, frame->data, frame->span.length);
        transfer_accept(op, peer, frame->cookie, &frame->span.place);
    } else {
        transfer_answer(peer, frame->cookie, 0);
        receive_eager(op, peer, frame->tag, frame->data, payload, frame->length);
    }
}

/* Gives a message that is on no list to a receive. */
static int deliver(struct op *op, struct belay_message *message)
{
    struct peer *peer = message->peer;
    uint64_t tag = message->match.key.tag;
    if (message->kind == FRAME_RTS) {
        receive_describe(op, peer, tag, message->data, message->length);
        transfer_accept(op, peer, message->cookie, &message->place);
    } else {
        if (message->kind == FRAME_EAGER_SYNC)
            transfer_answer(peer, message->cookie, 0);
        receive_eager(op, peer, tag, message->data, message->payload, message->length);
    }
    message_free(message);
    return op_started(op);
}

/* Returns the error for waiting on `source`, or 0. */
static ALWAYS_INLINE int check_source(struct belay_endpoint *endpoint, belay_addr_t source)
{
    if (source == BELAY_ANY_SOURCE)
        return endpoint_check_open(endpoint);
    int error = 0;
    struct peer *peer = peer_lookup(endpoint, source, &error);
    return unlikely(peer && peer->error < 0) ? peer_report(source, peer->error) : error;
}

int receive_start(struct op *op)
{
    const struct belay_selector *selector =
        &(struct belay_selector){op->match.key.source, op->match.key.tag, op->match.ignore};
    struct matcher *matcher = &op->endpoint->matcher;
    struct match_message *message = match_find_message(matcher, selector);
    if (message) {
        match_remove_message(matcher, message);
        return deliver(op, (struct belay_message *)message);
    }
    int error = check_source(op->endpoint, selector->source);
    if (unlikely(error < 0))
        return op_refuse(op, error);
    op_set_state(op, OP_POSTED);
    match_post(matcher, &op->match);
    return 0;
}

static ALWAYS_INLINE struct op *receive_init(struct belay_request *request, struct belay_endpoint *endpoint,
                                             const struct belay_selector *selector,
                                             const struct belay_buffer *buffer)
{
    struct op *op = op_init(request, OP_RECEIVE, endpoint, selector->source, selector->tag, buffer);
    op->match.ignore = selector->ignore;
    return op;
}

static NOINLINE int enter_and_start(struct op *op)
{
    int error = gate_enter();
    return error < 0 ? op_refuse(op, error) : gate_leave(receive_start(op));
}

int plain_recv(struct belay_endpoint *endpoint, const struct belay_selector *selector,
               const struct belay_buffer *buffer, struct belay_request *request)
{
    struct belay_selector wanted = {selector->source, selector->tag, selector->ignore};
    struct op *op = receive_init(request, endpoint, &wanted, buffer);
    struct matcher *matcher = &endpoint->matcher;
    if (unlikely(!gate_enter_quickly() || match_is_masked(matcher, wanted.ignore) ||
                 belay_addr_rank(wanted.source) >= endpoint->untroubled_ranks ||
                 wanted.source >> 32 >= BELAY_ENDPOINTS_MAX || !match_can_post_quickly(matcher)))
        return enter_and_start(op);
    op_set_state(op, OP_POSTED);
    match_post_quickly(matcher, &op->match, wanted.source, wanted.tag);
    return gate_leave_quickly(0);
}

int belay_recv_init(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                    const struct belay_buffer *buffer, struct belay_request *request)
{
    receive_init(request, endpoint, selector, buffer);
    request->status = (struct belay_status){.peer = selector->source};
    return 0;
}

int plain_probe(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                struct belay_status *status, struct belay_message **claim)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct belay_message *message = (struct belay_message *)match_find_message(&endpoint->matcher, selector);
    if (!message)
        return gate_leave(check_source(endpoint, selector->source));
    *status = message_status(message);
    if (claim) {
        match_remove_message(&endpoint->matcher, &message->match);
        list_append(&endpoint->claimed, &message->match.arrival);
        *claim = message;
    }
    return gate_leave(1);
}

int plain_recv_claimed(struct belay_message *message, const struct belay_buffer *buffer,
                       struct belay_request *request)
{
    struct peer *peer = message->peer;
    struct op *op = op_init(request, OP_ONCE, peer->endpoint, peer->address, 0, buffer);
    int error = gate_enter();
    if (error < 0)
        return op_refuse(op, error);
    list_remove(&message->match.arrival);
    return gate_leave(deliver(op, message));
}

void receive_withdraw(struct op *op, int error)
{
    match_unpost(&op->endpoint->matcher, &op->match);
    op_refuse(op, error);
    op_finish_simply(op, error);
}

struct withdrawal {
    belay_addr_t source;
    int error;
};

static void withdraw_if_from(struct match_receive *receive, void *context)
{
    const struct withdrawal *withdrawal = context;
    if (withdrawal->source == BELAY_ANY_SOURCE || withdrawal->source == receive->key.source)
        receive_withdraw((struct op *)receive, withdrawal->error);
}

void receive_fail_posted(struct belay_endpoint *endpoint, belay_addr_t source, int error)
{
    match_visit_posted(&endpoint->matcher, withdraw_if_from, &(struct withdrawal){source, error});
}

static void withdraw_if_from_gone(struct match_receive *receive, void *unused)
{
    (void)unused;
    if (receive->key.source != BELAY_ANY_SOURCE && core_is_gone(belay_addr_rank(receive->key.source)))
        receive_withdraw((struct op *)receive, -EHOSTDOWN);
}

void receive_fail_from_gone(struct belay_endpoint *endpoint)
{
    match_visit_posted(&endpoint->matcher, withdraw_if_from_gone, NULL);
}

void receive_refuse_messages(struct belay_endpoint *endpoint)
{
    LIST_FOR_EACH (node, &endpoint->matcher.arrivals) {
        match_remove_message(&endpoint->matcher, &message_from_arrival(node)->match);
        message_refuse(message_from_arrival(node));
    }
    for (struct list *node; (node = list_pop(&endpoint->claimed)) || (node = list_pop(&endpoint->unhandled));)
        message_refuse(message_from_arrival(node));
}

static void withdraw_if_refused(struct match_receive *receive, void *endpoint)
{
    if (is_refused(endpoint, receive->key.tag))
        receive_withdraw((struct op *)receive, -ECANCELED);
}

void receive_refuse_tags(struct belay_endpoint *endpoint, uint64_t tag, uint64_t ignore)
{
    struct refusal *refusal = core_alloc(sizeof(*refusal));
    if (!refusal)
        return;
    *refusal = (struct refusal){endpoint->refusals, tag, ignore};
    endpoint->refusals = refusal;
    match_visit_posted(&endpoint->matcher, withdraw_if_refused, endpoint);
    LIST_FOR_EACH (node, &endpoint->matcher.arrivals) {
        struct belay_message *message = message_from_arrival(node);
        if (is_refused(endpoint, message->match.key.tag)) {
            match_remove_message(&endpoint->matcher, &message->match);
            message_refuse(message);
        }
    }
}

void receive_on_active(struct peer *peer, const struct frame *frame, const void *payload)
{
    struct belay_message *message = frame->tag < BELAY_HANDLERS ? message_new(peer, frame, payload) : NULL;
    if (message) {
        list_append(&active, &message->match.arrival);
        core_add_chore(CHORE_ACTIVE_MESSAGES);
    }
}

int receive_run_handlers(void)
{
    for (struct list *node; (node = list_pop(&active));) {
        struct belay_message *message = message_from_arrival(node);
        struct belay_endpoint *endpoint = message->peer->endpoint;
        struct handler handler = endpoint->handlers[message->match.key.tag];
        if (endpoint->state <= ENDPOINT_OPEN && !handler.run) {
            list_append(&endpoint->unhandled, node);
            continue;
        }
        if (endpoint->state == ENDPOINT_OPEN) {
            struct belay_status status = message_status(message);
            gate_leave(0);
            handler.run(handler.context, &status, message->payload);
            int error = gate_enter();
            if (error < 0)
                return error;
        }
        message_free(message);
    }
    core.chores &= ~(uint32_t)CHORE_ACTIVE_MESSAGES;
    return 0;
}

int belay_handler_set(struct belay_endpoint *endpoint, unsigned tag, belay_handler_fn handler, void *context)
{
    if (tag >= BELAY_HANDLERS)
        return fail(last_error(), -EINVAL, "a handler's tag must be below %d", BELAY_HANDLERS);
    int error = gate_enter();
    if (error < 0)
        return error;
    endpoint->handlers[tag] = (struct handler){handler, context};
    /* Those that were kept are older than any that are due, so they go in front. */
    struct list *first_due = active.next;
    LIST_FOR_EACH (node, &endpoint->unhandled) {
        if (message_from_arrival(node)->match.key.tag == tag) {
            list_remove(node);
            list_append(first_due, node);
            core_add_chore(CHORE_ACTIVE_MESSAGES);
        }
    }
    return gate_leave(0);
}
