#include "libclient/core/send.h"

#include "libclient/core/arena.h"
#include "libclient/core/heap.h"
#include "libclient/core/heap_copy.h"
#include "libclient/core/lanes.h"
#include "libclient/core/transmit.h"

/* Above this, one copy out of a descriptor beats two through the ring. */
#define DESCRIPTOR_EAGER_MAX (4 * KIB)
#define NEAR_PART (16 * KIB) /* the two ranks' copies overlap but for one of these */

static ALWAYS_INLINE void count_message(size_t eager_length)
{
    core_count(COUNTER_MESSAGES, 1);
    core_count(COUNTER_EAGER_BYTES, eager_length);
}

static ALWAYS_INLINE void publish_message(struct peer *peer, struct frame *frame, unsigned kind, uint64_t tag,
                                          uint32_t data, size_t length)
{
    frame->tag = tag;
    frame->data = data;
    transmit_publish(peer, kind, length);
    count_message(length);
}

/* For a peer that is clear. */
static ALWAYS_INLINE bool write_eager(struct peer *peer, unsigned kind, uint64_t tag, uint32_t data,
                                      const void *bytes, size_t length)
{
    struct frame *frame = transmit_reserve(peer, kind, length);
    if (unlikely(!frame))
        return false;
    transmit_copy(peer, transmit_payload(peer, frame, kind, length), bytes, length);
    publish_message(peer, frame, kind, tag, data, length);
    return true;
}

bool send_eagerly(struct peer *peer, const struct belay_envelope *envelope, const void *bytes, size_t length)
{
    return write_eager(peer, FRAME_EAGER, envelope->tag, envelope->data, bytes, length);
}

static unsigned frame_kind_for(const struct op *op)
{
    if (op->send_flags & BELAY_ACTIVE)
        return FRAME_ACTIVE;
    if (op->buffer.user.length > (op->kind == OP_DESCRIPTOR ? DESCRIPTOR_EAGER_MAX : core.eager_max))
        return FRAME_RTS;
    return op->send_flags & BELAY_SYNC ? FRAME_EAGER_SYNC : FRAME_EAGER;
}

static bool write_parts(struct op *op)
{
    struct peer *peer = op->peer;
    uint64_t total = op->buffer.user.length;
    while (op->sent < total) {
        size_t length =
            min_u64(total - op->sent, peer->lane_flow ? ring_payload_max(peer->out.capacity) : NEAR_PART);
        struct frame *frame = transmit_reserve(peer, FRAME_DATA, length);
        if (!frame)
            return false;
        frame->tag = op->match.key.tag;
        frame->data = op->data;
        frame->cookie = 0;
        frame->span = (struct frame_span){.offset = op->sent, .length = total};
        transmit_fill(peer, transmit_payload(peer, frame, FRAME_DATA, length), &op->buffer, op->sent, length);
        op->sent += length;
        transmit_publish(peer, FRAME_DATA, length);
    }
    list_remove(op_link(op));
    count_message(total);
    op_finish(op, 0);
    return true;
}

/* It goes out whole at once, so a sender that then computes holds nobody up. */
static bool goes_in_parts(const struct op *op)
{
    struct peer *peer = op->peer;
    size_t length = op->buffer.user.length;
    if (length > core.parts_max || op->send_flags != 0 || peer->log)
        return false;
    if (peer->link->path->is_remote)
        return lanes_read_anywhere(peer);
    if (!copy_kernel_is_slow() || core.crowded || peer->link->rank == core.rank ||
        transmit_place(op).arena != 0)
        return false;
    ring_read_credit(&peer->out);
    return (int32_t)(peer->out.position_limit - peer->out.position) >= (int32_t)(length + 2 * NEAR_PART) &&
           ring_has_room(&peer->out, FRAME_DATA, 0, RING_CONTROL_SLOTS + (unsigned)(length / NEAR_PART));
}

static bool write_frame(struct op *op)
{
    struct peer *peer = op->peer;
    unsigned kind = frame_kind_for(op);
    if (kind == FRAME_RTS && goes_in_parts(op)) {
        op->sent = 0;
        op->write = write_parts;
        return write_parts(op);
    }
    size_t length = kind == FRAME_RTS ? 0 : op->buffer.user.length;
    bool answered = kind == FRAME_RTS || kind == FRAME_EAGER_SYNC;
    struct frame *frame = transmit_reserve(peer, kind, length);
    if (!frame || (answered && !op_await(op)))
        return false;
    list_remove(op_link(op));
    frame->cookie = op->cookie;
    if (kind == FRAME_RTS)
        frame->span = (struct frame_span){.length = op->buffer.user.length, .place = transmit_place(op)};
    else
        transmit_fill(peer, transmit_payload(peer, frame, kind, length), &op->buffer, 0, length);
    bool will_stage =
        kind == FRAME_RTS && peer->link->path->is_remote && !peer->log && frame->span.place.arena == 0;
    publish_message(peer, frame, kind, op->match.key.tag, op->data, length);
    if (will_stage)
        heap_copy_stage_early(op);
    if (!answered)
        op_finish(op, 0);
    return true;
}

bool send_has_begun(const struct op *op)
{
    return op->write == write_parts && op->sent > 0;
}

void send_queue(struct op *op)
{
    op->write = write_frame;
    transmit_in_order(op);
}

static int check_send(const struct peer *peer, uint64_t tag, unsigned flags, size_t length)
{
    if (peer->error < 0)
        return peer_report(peer->address, peer->error);
    if (flags != 0 && flags != BELAY_SYNC && flags != BELAY_ACTIVE)
        return fail(last_error(), -EINVAL, "a send's flags are 0, BELAY_SYNC or BELAY_ACTIVE");
    if (flags == BELAY_ACTIVE && tag >= BELAY_HANDLERS)
        return fail(last_error(), -EINVAL, "an active message's tag must be below %d", BELAY_HANDLERS);
    if (flags == BELAY_ACTIVE && length > BELAY_ACTIVE_MAX)
        return fail(last_error(), -EMSGSIZE, "an active message has at most %d bytes", BELAY_ACTIVE_MAX);
    return 0;
}

static struct op *send_init(struct belay_request *request, enum op_kind kind, struct belay_endpoint *endpoint,
                            const struct belay_envelope *envelope, const struct belay_buffer *buffer)
{
    struct op *op = op_init(request, kind, endpoint, envelope->peer, envelope->tag, buffer);
    op->data = envelope->data;
    op->send_flags = (uint8_t)min_u64(envelope->flags, UINT8_MAX);
    return op;
}

/* After success, an operation that the library owns may be gone. */
static int submit(struct op *op)
{
    int error = 0;
    op->peer = peer_lookup(op->endpoint, op->match.key.source, &error);
    if (op->peer)
        error = check_send(op->peer, op->match.key.tag, op->send_flags, op->buffer.user.length);
    if (error < 0)
        return op_refuse(op, error);
    request_of(op)->status.peer = op->match.key.source;
    buffer_rewind(&op->buffer);
    send_queue(op);
    return 0;
}

int send_start(struct op *op)
{
    int error = submit(op);
    return error < 0 ? error : op_started(op);
}

int plain_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
               const struct belay_buffer *buffer, struct belay_request *request)
{
    struct op *op = send_init(request, OP_SEND, endpoint, envelope, buffer);
    int error = gate_enter();
    return error < 0 ? op_refuse(op, error) : gate_leave(send_start(op));
}

int belay_send_init(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                    const struct belay_buffer *buffer, struct belay_request *request)
{
    send_init(request, OP_SEND, endpoint, envelope, buffer);
    request->status = (struct belay_status){.peer = envelope->peer};
    return 0;
}

static int inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope, const void *bytes,
                  size_t length)
{
    int error = 0;
    struct peer *peer = peer_lookup(endpoint, envelope->peer, &error);
    if (!peer || (error = check_send(peer, envelope->tag, envelope->flags, length)) < 0)
        return error;
    if (envelope->flags == BELAY_SYNC)
        return fail(last_error(), -EINVAL, "a synchronous send needs a request");
    if (envelope->flags == 0 && length > core.eager_max)
        return fail(last_error(), -EMSGSIZE, "at most %u bytes can be injected", core.eager_max);
    if (!peer->clear)
        transmit_flush(peer, true);
    unsigned kind = envelope->flags == BELAY_ACTIVE ? FRAME_ACTIVE : FRAME_EAGER;
    return peer->clear && write_eager(peer, kind, envelope->tag, envelope->data, bytes, length) ? 0 : -EAGAIN;
}

static NOINLINE int enter_and_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                                     const void *bytes, size_t length)
{
    int error = gate_enter();
    return error < 0 ? error : gate_leave(inject(endpoint, envelope, bytes, length));
}

static NOINLINE int ring_and_leave(struct peer *peer)
{
    transmit_ring_doorbell(peer);
    return gate_leave_quickly(0);
}

/* The fast path: a message that fits in its slot, to a peer that is clear, with credit in hand. It calls
 * nothing, so it saves no registers. */
int plain_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope, const void *bytes,
                 size_t length)
{
    struct peer *peer = gate_enter_quickly() ? peer_find_quickly(endpoint, envelope->peer) : NULL;
    if (unlikely(!peer || !peer->clear || peer->log || envelope->flags != 0 || length > FRAME_INLINE_MAX ||
                 !ring_has_room(&peer->out, FRAME_EAGER, length, RING_CONTROL_SLOTS)))
        return enter_and_inject(endpoint, envelope, bytes, length);
    struct frame *frame = ring_slot(&peer->out);
    frame->tag = envelope->tag;
    frame->data = envelope->data;
    copy_small(frame->bytes, bytes, length);
    ring_publish(&peer->out, FRAME_EAGER, length);
    count_message(length);
    return transmit_needs_doorbell(peer) ? ring_and_leave(peer) : gate_leave_quickly(0);
}

size_t belay_inject_max(const struct belay_endpoint *endpoint)
{
    (void)endpoint;
    return core.eager_max;
}

int belay_descriptor_alloc(struct belay_endpoint *endpoint, size_t capacity, struct belay_descriptor **result,
                           void **bytes)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct belay_descriptor *descriptor = pool_alloc(sizeof(*descriptor));
    if (!descriptor)
        return gate_leave(fail(last_error(), -ENOMEM, "out of memory"));
    error = heap_alloc(capacity, bytes, last_error());
    if (error < 0) {
        pool_free(descriptor, sizeof(*descriptor));
        return gate_leave(error);
    }
    descriptor->endpoint = endpoint;
    descriptor->bytes = *bytes;
    descriptor->capacity = capacity;
    *result = descriptor;
    return gate_leave(0);
}

int belay_descriptor_send(struct belay_descriptor *descriptor, const struct belay_envelope *envelope,
                          size_t length)
{
    if (length > descriptor->capacity)
        return fail(last_error(), -EMSGSIZE, "the descriptor has room for %zu bytes", descriptor->capacity);
    struct belay_buffer buffer = belay_bytes(descriptor->bytes, length);
    struct op *op = send_init(&descriptor->request, OP_DESCRIPTOR, descriptor->endpoint, envelope, &buffer);
    int error = gate_enter();
    return error < 0 ? error : gate_leave(submit(op));
}

int belay_descriptor_free(struct belay_descriptor *descriptor)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    descriptor_free(descriptor);
    return gate_leave(0);
}
