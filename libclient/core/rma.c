#include "libclient/core/rma.h"

#include "libclient/core/arena.h"
#include "libclient/core/heap_copy.h"
#include "libclient/core/region.h"

static unsigned access_for(enum op_kind kind)
{
    return kind == OP_PUT ? BELAY_WRITE : kind == OP_GET ? BELAY_READ : BELAY_READ | BELAY_WRITE;
}

static uint64_t combine(const struct frame_atomic *atomic, uint64_t old)
{
    switch (atomic->operation) {
    case BELAY_ATOMIC_ADD:
        return old + atomic->operand;
    case BELAY_ATOMIC_AND:
        return old & atomic->operand;
    case BELAY_ATOMIC_OR:
        return old | atomic->operand;
    case BELAY_ATOMIC_XOR:
        return old ^ atomic->operand;
    case BELAY_ATOMIC_SWAP:
        return atomic->operand;
    default:
        return old == atomic->compare ? atomic->operand : old;
    }
}

static int apply_atomic(void *memory, const struct frame_atomic *atomic, uint64_t *old)
{
    if ((atomic->width != 4 && atomic->width != 8) || (uintptr_t)memory % atomic->width != 0)
        return -EINVAL;
    if (atomic->width == 8) {
        _Atomic uint64_t *word = memory;
        *old = atomic_load(word);
        while (!atomic_compare_exchange_weak(word, old, combine(atomic, *old)))
            continue;
    } else {
        _Atomic uint32_t *word = memory;
        uint32_t seen = atomic_load(word);
        while (!atomic_compare_exchange_weak(word, &seen, (uint32_t)combine(atomic, seen)))
            continue;
        *old = seen;
    }
    return 0;
}

/* The target's side ---------------------------------------------------------------------------------------
 */

static void reply(struct peer *peer, uint32_t cookie, int error, uint64_t old)
{
    transmit_control(
        peer,
        &(struct frame){.kind = FRAME_RMA_DONE, .cookie = cookie, .data = (uint32_t)-error, .tag = old});
}

static void serve_put(struct peer *peer, const struct frame *frame, const void *payload)
{
    /* Each frame checks all that remains, so a put that does not fit writes nothing. */
    struct frame_place place;
    uint64_t remaining = max_u64(frame->span.length, frame->length);
    int error = region_resolve(frame->tag, frame->span.offset, remaining, BELAY_WRITE, &place);
    if (error == 0)
        copy_bytes((void *)place.address, payload, frame->length);
    if (remaining == frame->length)
        reply(peer, frame->cookie, error, 0);
}

static int64_t send_get_data(struct peer *peer, const struct stream_job *job, const void *bytes)
{
    uint64_t length = min_u64(job->span.length, ring_payload_max(peer->out.capacity));
    struct frame *frame = transmit_reserve(peer, FRAME_GET_DATA, length);
    if (!frame)
        return -EAGAIN;
    frame->cookie = job->cookie;
    frame->span.offset = job->span.offset;
    copy_bytes(transmit_payload(peer, frame, FRAME_GET_DATA, length), bytes, length);
    transmit_publish(peer, FRAME_GET_DATA, length);
    core_count(COUNTER_STREAM_BYTES, length);
    return (int64_t)length;
}

/* Each step checks all that remains. Returns false, having told the origin, if that is not allowed. */
static bool resolve_rest(struct peer *peer, const struct stream_job *job, unsigned access,
                         struct frame_place *place)
{
    int error = region_resolve(job->source, job->base + job->span.offset, job->span.length, access, place);
    if (error < 0)
        reply(peer, job->cookie, error, 0);
    return error == 0;
}

static int finish_step(struct stream_job *job, int64_t moved)
{
    if (moved < 0)
        return (int)moved;
    job->span.offset += (uint64_t)moved;
    job->span.length -= (uint64_t)moved;
    return job->span.length > 0;
}

static int serve_get_step(struct peer *peer, struct stream_job *job)
{
    struct frame_place place;
    if (!resolve_rest(peer, job, BELAY_READ, &place))
        return 0;
    struct buffer source = {.user = belay_bytes((const char *)place.address - job->span.offset,
                                                job->span.offset + job->span.length)};
    int64_t moved = heap_copy_push(peer, FRAME_GET_PUSH, job, &source);
    return finish_step(job, moved != 0 ? moved : send_get_data(peer, job, (const void *)place.address));
}

static int serve_offer_step(struct peer *peer, struct stream_job *job)
{
    struct frame_place place;
    if (!resolve_rest(peer, job, BELAY_WRITE, &place))
        return 0;
    int64_t moved = heap_copy_fetch(peer, job, place);
    if (moved != 0)
        return finish_step(job, moved);
    reply(peer, job->cookie, -ENOMEM, 0);
    return 0;
}

static void serve_atomic(struct peer *peer, const struct frame *frame)
{
    struct frame_atomic atomic = frame->atomic;
    struct frame_place place;
    uint64_t old = 0;
    int error = region_resolve(frame->tag, atomic.offset, atomic.width, access_for(OP_ATOMIC), &place);
    if (error == 0)
        error = apply_atomic((void *)place.address, &atomic, &old);
    reply(peer, frame->cookie, error, old);
}

/* The origin's side ---------------------------------------------------------------------------------------
 */

static void on_answer(struct op *op, const struct frame *frame, const void *payload)
{
    if (frame->kind == FRAME_RMA_DONE) {
        if (op->one_sided.old && frame->data == 0)
            *op->one_sided.old = frame->tag;
        op_finish(op, -(int)frame->data);
        return;
    }
    uint64_t length = frame_is_copy(frame->kind) ? frame->copy.length : frame->length;
    if (!range_fits(frame->span.offset, length, op->buffer.user.length))
        return;
    if (!frame_is_copy(frame->kind))
        buffer_write(&op->buffer, frame->span.offset, payload, length);
    else if (frame->data != 0)
        op->copy_error = -(int)frame->data;
    op->one_sided.moved += length;
    if (op->one_sided.moved == op->buffer.user.length)
        op_finish(op, 0);
}

void rma_on_frame(struct peer *peer, const struct frame *frame, const void *payload)
{
    struct op *op;
    sequencer_note_one_sided();
    if (frame->kind == FRAME_PUT)
        serve_put(peer, frame, payload);
    else if (frame->kind == FRAME_ATOMIC)
        serve_atomic(peer, frame);
    else if (frame->kind == FRAME_GET || frame->kind == FRAME_PUT_OFFER)
        transmit_stream(
            peer, &(struct stream_job){.step = frame->kind == FRAME_GET ? serve_get_step : serve_offer_step,
                                       .is_one_sided = true,
                                       .cookie = frame->cookie,
                                       .source = frame->tag,
                                       .base = frame->span.offset,
                                       .span = {.length = frame->span.length, .place = frame->span.place}});
    else if ((op = op_awaiting(peer, frame->cookie)) && op->kind >= OP_PUT)
        on_answer(op, frame, payload);
    core_stir();
}

/* Gives the place of the buffer, where the target may copy straight to or from it. */
static unsigned choose_request(const struct op *op, struct frame_place *place)
{
    bool is_large = op->buffer.user.length >= HEAP_COPY_MIN;
    bool may_offer =
        op->peer->link->path->is_remote && op->match.key.tag & KEY_IN_HEAP && op->one_sided.moved == 0;
    *place = is_large && (op->kind == OP_GET || may_offer) ? transmit_place(op) : (struct frame_place){0};
    if (op->kind == OP_PUT)
        return place->arena != 0 ? FRAME_PUT_OFFER : FRAME_PUT;
    return op->kind == OP_GET ? FRAME_GET : FRAME_ATOMIC;
}

static bool write_request(struct op *op)
{
    struct peer *peer = op->peer;
    struct op_one_sided *access = &op->one_sided;
    struct frame_place place;
    unsigned kind = choose_request(op, &place);
    if (peer->puts_offered > 0 && kind != FRAME_PUT_OFFER)
        return false;
    uint64_t remaining = op->buffer.user.length - access->moved;
    uint64_t length = kind == FRAME_PUT ? min_u64(remaining, ring_payload_max(peer->out.capacity)) : 0;
    struct frame *frame = transmit_reserve(peer, kind, length);
    if (!frame || (op->cookie == 0 && !op_await(op)))
        return false;
    if (peer->link->path->is_remote)
        arena_back(place, op->buffer.user.length);
    frame->tag = op->match.key.tag;
    frame->cookie = op->cookie;
    if (kind == FRAME_ATOMIC)
        frame->atomic = access->atomic;
    else
        frame->span = (struct frame_span){
            .offset = access->atomic.offset + access->moved, .length = remaining, .place = place};
    if (kind == FRAME_PUT)
        buffer_read(&op->buffer, access->moved, transmit_payload(peer, frame, kind, length), length);
    transmit_publish(peer, kind, length);
    core_count(COUNTER_STREAM_BYTES, length);
    access->moved += length;
    access->is_offered = kind == FRAME_PUT_OFFER;
    peer->puts_offered += access->is_offered;
    if (kind != FRAME_PUT || length == remaining)
        list_remove(op_link(op));
    link_kick(peer->link);
    return true;
}

/* Returns false if the target has to take part. */
static bool access_directly(struct peer *peer, enum op_kind kind, belay_key_t key,
                            const struct belay_buffer *buffer, const struct op_one_sided *access)
{
    struct link *link = peer->link;
    struct frame_place place;
    if (!link_connect(link) || link->path->is_remote ||
        !region_resolve_in_mirror(link->inbox, key, access->atomic.offset, buffer->length, access_for(kind),
                                  &place))
        return false;
    unsigned char *memory = link_reach(link, &place, buffer->length);
    if (!memory)
        return false;
    uint64_t old;
    if (kind == OP_ATOMIC) {
        int error = apply_atomic(memory, &access->atomic, &old);
        counter_note_error(access->counter, error);
        if (error == 0 && access->old)
            *access->old = old;
        return true;
    }
    copy_bytes(kind == OP_PUT ? memory : buffer->base, kind == OP_PUT ? buffer->base : memory,
               buffer->length);
    core_count(COUNTER_DIRECT_BYTES, buffer->length);
    return true;
}

static int start(struct belay_endpoint *endpoint, enum op_kind kind, const struct belay_target *target,
                 struct belay_buffer buffer, struct op_one_sided access)
{
    if (!range_fits(target->offset, buffer.length, UINT64_MAX))
        return fail(last_error(), -ERANGE, "the offset and the length wrap around");
    int error = gate_enter();
    if (error < 0)
        return error;
    struct peer *peer = peer_lookup(endpoint, target->peer, &error);
    if (!peer || peer->error < 0)
        return gate_leave(peer ? peer_report(target->peer, peer->error) : error);
    core_count(COUNTER_ONE_SIDED, 1);
    sequencer_note_one_sided();
    access.atomic.offset = target->offset;
    if (peer->one_sided_pending == 0 && access_directly(peer, kind, target->key, &buffer, &access))
        return gate_leave(0);

    struct belay_request *request = pool_alloc(sizeof(*request));
    if (!request)
        return gate_leave(fail(last_error(), -ENOMEM, "out of memory"));
    struct op *op = op_init(request, kind, endpoint, target->peer, target->key, &buffer);
    op->peer = peer;
    op->one_sided = access;
    peer->one_sided_pending++;
    counter_add_pending(access.counter, 1);
    op->write = write_request;
    transmit_in_order(op);
    return gate_leave(0);
}

int belay_put(struct belay_endpoint *endpoint, const struct belay_target *target, const void *bytes,
              size_t length, struct belay_counter *counter)
{
    return start(endpoint, OP_PUT, target, belay_bytes(bytes, length),
                 (struct op_one_sided){.counter = counter});
}

int belay_get(struct belay_endpoint *endpoint, const struct belay_target *target, void *bytes, size_t length,
              struct belay_counter *counter)
{
    return start(endpoint, OP_GET, target, belay_bytes(bytes, length),
                 (struct op_one_sided){.counter = counter});
}

int belay_atomic(struct belay_endpoint *endpoint, const struct belay_target *target,
                 const struct belay_atomic *atomic, uint64_t *old, struct belay_counter *counter)
{
    if (atomic->op > BELAY_ATOMIC_COMPARE_SWAP || (atomic->width != 4 && atomic->width != 8))
        return fail(last_error(), -EINVAL, "an atomic needs a known operation, and a width of 4 or 8");
    struct op_one_sided access = {
        .atomic = {.operand = atomic->operand,
                   .compare = atomic->width == 4 ? (uint32_t)atomic->compare : atomic->compare,
                   .operation = atomic->op,
                   .width = atomic->width},
        .old = old,
        .counter = counter,
    };
    return start(endpoint, OP_ATOMIC, target, belay_bytes(NULL, atomic->width), access);
}

int64_t belay_counter_pending(const struct belay_counter *counter)
{
    return __atomic_load_n(&counter->pending, __ATOMIC_ACQUIRE);
}
