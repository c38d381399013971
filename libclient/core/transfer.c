#include "libclient/core/transfer.h"

#include "libclient/core/arena.h"
#include "libclient/core/claim.h"
#include "libclient/core/heap_copy.h"
#include "libclient/core/lanes.h"
#include "libclient/core/staging.h"

#include <x86intrin.h>

#define SHARE_MIN (32 * KIB)      /* below this, asking for help costs more than it saves */
#define CHUNK_MAX (512 * KIB)     /* bounds the wait for the slower side's last chunk, and a checkpoint's */
#define BYTES_PER_PASS (16 * MIB) /* then other peers get their turn */
#define PIECES_PER_CALL 64
/* A receive from another node into other memory asks for a half of this at a time, and has two under way. */
#define WINDOW (2 * MIB)

#define RING_PIECE_MIN (16 * KIB) /* the two copies overlap but for one piece */
#define RING_PIECES 32
#define WAY_MARGIN 10
#define PULL_TICK_SHIFT 4
#define PATIENCE_TICKS 12000 /* for a sender's next piece: about what the kernel's copy costs to begin */

struct cookie_fields {
    belay_addr_t sender;
    belay_addr_t receiver;
    uint64_t cookie;
    struct frame_place place;
};

_Static_assert(sizeof(struct cookie_fields) == sizeof(((struct belay_cookie *)0)->internal),
               "a cookie's ABI");

void transfer_answer(struct peer *peer, uint32_t cookie, int error)
{
    transmit_control(peer, &(struct frame){.kind = FRAME_DONE, .cookie = cookie, .data = (uint32_t)-error});
}

/* The receiver's side ------------------------------------------------------------------------------------ */

static uint64_t bytes_wanted(struct op *op)
{
    return request_of(op)->status.length;
}

static uint32_t coarse_ticks(void)
{
    return (uint32_t)(__rdtsc() >> PULL_TICK_SHIFT);
}

static struct choice *ways_for(struct op *op)
{
    return &op->peer->large_ways[(bytes_wanted(op) > 256 * KIB) + (bytes_wanted(op) > 4 * MIB)];
}

static void finish_pull(struct op *op)
{
    const struct belay_status *status = &request_of(op)->status;
    if (op->pull.is_timed)
        choice_note(ways_for(op), op->pull.is_by_ring,
                    (uint64_t)(coarse_ticks() - op->pull.began) << PULL_TICK_SHIFT, status->length);
    if (!op->pull.streamed_whole)
        transfer_answer(op->peer, op->pull.send_cookie, 0);
    op_finish(op, status->length < status->sent_length ? -EMSGSIZE : 0);
}

/* Returns false if that was the last of it, and the operation is finished. */
static bool land(struct op *op, uint64_t length)
{
    op->pull.landed += length;
    if (op->pull.landed < bytes_wanted(op))
        return true;
    list_remove(op_link(op));
    finish_pull(op);
    return false;
}

void transfer_accept(struct op *op, struct peer *peer, uint32_t cookie, const struct frame_place *source)
{
    op->peer = peer;
    op->pull = (struct op_pull){.limit = bytes_wanted(op),
                                .chunk = CHUNK_MAX,
                                .source = peer->log ? (struct frame_place){0} : *source,
                                .send_cookie = cookie};
    buffer_rewind(&op->buffer);
    if (peer->error == -EHOSTDOWN) {
        op_finish(op, -EHOSTDOWN);
    } else if (bytes_wanted(op) == 0) {
        finish_pull(op);
    } else if (op_await(op)) {
        list_append(&peer->pulls, op_link(op));
        peer_mark_busy(peer);
    }
}

static struct frame request_frame(struct op *op, unsigned kind, uint64_t offset, uint64_t length)
{
    return (struct frame){.kind = (uint8_t)kind,
                          .cookie = op->pull.send_cookie,
                          .data = op->cookie,
                          .span = {offset, length, transmit_place(op), op->pull.chunk}};
}

static void close_claim(struct op *op)
{
    if (op->pull.ticket != 0)
        op->pull.limit = min_u64(claim_close(&op->peer->in.ring->claim) * op->pull.chunk, op->pull.limit);
    op->pull.ticket = 0;
}

void transfer_close_claim(struct peer *peer)
{
    if (!list_is_empty(&peer->pulls))
        close_claim(op_from_link(peer->pulls.next));
}

/* For a range that is all that is wanted. Another node reads the sender's heap after the frame has left, so
 * that sender must be told when it is over. */
static void spare_answer_if_possible(struct op *op, struct frame *frame)
{
    op->pull.streamed_whole = frame->span.length == bytes_wanted(op) &&
                              !(op->peer->link->path->is_remote && op->pull.source.arena != 0);
    frame->flags = op->pull.streamed_whole ? FRAME_WHOLE : 0;
}

/* `emptied` is how far the bytes have left the window. */
static void ask_into_window(struct op *op, uint64_t emptied)
{
    struct op_pull *pull = &op->pull;
    while (pull->next < pull->limit && pull->next + WINDOW / 2 <= emptied + WINDOW) {
        struct frame frame =
            request_frame(op, FRAME_CTS, pull->next, min_u64(pull->limit - pull->next, WINDOW / 2));
        struct belay_buffer half = belay_bytes(op->window + pull->next % WINDOW, frame.span.length);
        frame.span.place = arena_place_of(&half);
        arena_back(frame.span.place, frame.span.length);
        frame.span.place.address -= pull->next;
        spare_answer_if_possible(op, &frame);
        transmit_control(op->peer, &frame);
        pull->next += frame.span.length;
    }
}

/* With no window, and no FRAME_WHOLE: the sender must be able to send any of it again. */
static void ask_in_place(struct op *op, uint64_t offset, uint64_t length)
{
    struct frame frame = request_frame(op, FRAME_CTS, offset, length);
    frame.flags = frame.span.place.address != 0 ? FRAME_ANYWHERE : 0;
    arena_back(frame.span.place, offset + length);
    transmit_control(op->peer, &frame);
}

/* Leaves all that this side was to copy to the sender. */
static void ask_for_the_rest(struct op *op)
{
    close_claim(op);
    list_detach(op_link(op));
    struct link *link = op->peer->link;
    struct frame frame = request_frame(op, FRAME_CTS, op->pull.next, op->pull.limit - op->pull.next);
    if (frame.span.place.address != 0 && lanes_write_anywhere(op->peer)) {
        ask_in_place(op, frame.span.offset, frame.span.length);
        return;
    }
    if (!op->peer->log && link_connect(link) && link->path->is_remote && frame.span.place.arena == 0 &&
        frame.span.length == bytes_wanted(op) &&
        (op->window = staging_take(min_u64(frame.span.length, WINDOW)))) {
        ask_into_window(op, 0);
        return;
    }
    if (link->path->is_remote)
        arena_back(frame.span.place, op->pull.limit);
    spare_answer_if_possible(op, &frame);
    transmit_control(op->peer, &frame);
}

static void renew_patience(struct op *op)
{
    op->peer->patient_until = coarse_ticks() + (PATIENCE_TICKS >> PULL_TICK_SHIFT);
}

/* Where the kernel copies slowly, two copies through the ring, side by side, beat its one. */
static void choose_way(struct op *op)
{
    uint64_t wanted = bytes_wanted(op), piece_max = ring_payload_max(op->peer->in.capacity);
    if (op->pull.source.arena != 0 || wanted > piece_max * CLAIM_CHUNKS_MAX)
        return;
    op->pull.is_timed = true;
    op->pull.began = coarse_ticks();
    op->pull.is_by_ring = choice_make(ways_for(op), copy_kernel_is_slow(), WAY_MARGIN);
    op->pull.chunk = min_u64(max_u64(round_up(wanted / RING_PIECES, PAGE_BYTES), RING_PIECE_MIN), piece_max);
    renew_patience(op);
}

static void ask_for_help(struct op *op)
{
    struct peer *peer = op->peer;
    uint64_t wanted = bytes_wanted(op);
    choose_way(op);
    /* An even number of equal chunks, so that two sides of equal speed end together. */
    uint64_t chunks = min_u64(round_up((wanted - 1) / CHUNK_MAX + 1, 2), CLAIM_CHUNKS_MAX);
    if (!op->pull.is_by_ring)
        op->pull.chunk = round_up((wanted - 1) / chunks + 1, CACHE_LINE);
    peer->last_ticket = peer->last_ticket % UINT32_MAX + 1;
    op->pull.ticket = peer->last_ticket;
    claim_open(&peer->in.ring->claim, op->pull.ticket, (uint32_t)((wanted - 1) / op->pull.chunk + 1));
    struct frame frame = request_frame(op, FRAME_HELP, 0, wanted);
    frame.tag = op->pull.ticket;
    frame.flags = op->pull.is_by_ring ? FRAME_BY_RING : 0;
    transmit_control(peer, &frame);
}

/* While its sender fills the ring, this side only empties that. */
static bool leaves_it_to_sender(const struct op *op)
{
    return op->pull.is_by_ring && op->pull.ticket != 0 &&
           (op->peer->patient_until - coarse_ticks() <= PATIENCE_TICKS >> PULL_TICK_SHIFT ||
            ring_peek(&op->peer->in));
}

/* Returns how many bytes this side is to copy next. */
static uint64_t claim_some(struct op *op)
{
    struct op_pull *pull = &op->pull;
    uint64_t length = 0, most = pull->is_by_ring ? CHUNK_MAX : pull->chunk;
    while (pull->ticket != 0 && length < most) {
        if (claim_take(&op->peer->in.ring->claim, pull->ticket, false) < 0)
            close_claim(op);
        length += pull->chunk;
    }
    return pull->next < pull->limit ? min_u64(length > 0 ? length : most, pull->limit - pull->next) : 0;
}

static bool can_pull(struct op *op)
{
    struct link *link = op->peer->link;
    if (op->pull.source.address == 0)
        return false;
    return link_reach(link, &op->pull.source, bytes_wanted(op)) ||
           (!op->buffer.user.copy && bytes_wanted(op) >= core.attach_min && link_can_attach(link));
}

static bool worth_sharing(struct op *op)
{
    return bytes_wanted(op) >= SHARE_MIN && buffer_is_contiguous(&op->buffer.user) && op->peer->in.ring &&
           op->peer->link->rank != core.rank && !core.crowded;
}

/* Returns how many of the bytes at `offset` it copied, or 0. */
static uint64_t pull_some(struct op *op, uint64_t offset, uint64_t length)
{
    if (op->peer->log) /* since a restart */
        return 0;
    struct link *link = op->peer->link;
    const unsigned char *source = link_reach(link, &op->pull.source, bytes_wanted(op));
    if (source) {
        buffer_write(&op->buffer, offset, source + offset, length);
        core_count(COUNTER_DIRECT_BYTES, length);
        return length;
    }
    if (op->buffer.user.copy || !link_can_attach(link))
        return 0;
    struct iovec pieces[PIECES_PER_CALL];
    size_t count = 0;
    uint64_t covered = 0;
    for (; count < PIECES_PER_CALL && covered < length; covered += pieces[count++].iov_len)
        pieces[count] = buffer_piece(&op->buffer, offset + covered, length - covered);
    if (!link_read(link, op->pull.source.address + offset, pieces, count, covered))
        return 0;
    core_count(COUNTER_ATTACH_BYTES, covered);
    return covered;
}

/* Works on the first pull, and takes it off the queue once this side has no more to copy. Returns bytes
 * copied. */
static uint64_t pull_step(struct op *op)
{
    struct op_pull *pull = &op->pull;
    if (!pull->begun) {
        pull->begun = true;
        if (!can_pull(op)) {
            ask_for_the_rest(op);
            return 0;
        }
        if (worth_sharing(op))
            ask_for_help(op);
    }
    if (leaves_it_to_sender(op))
        return 0;
    uint64_t length = claim_some(op);
    if (length == 0) {
        list_detach(op_link(op));
        return 0;
    }
    uint64_t copied = pull_some(op, pull->next, length);
    if (copied == 0) {
        ask_for_the_rest(op);
        return 0;
    }
    pull->next += copied;
    land(op, copied);
    return copied;
}

static void on_bytes_from_sender(struct op *op, const struct frame *frame, const void *payload)
{
    uint64_t offset = frame->span.offset,
             length = frame->kind == FRAME_DATA ? frame->length : frame->span.length;
    if (frame->kind != FRAME_PUSHED && !range_fits(offset, length, bytes_wanted(op)))
        return;
    if (frame->kind == FRAME_DATA) {
        buffer_write(&op->buffer, offset, payload, length);
        renew_patience(op);
    } else if (frame->kind == FRAME_PUSH && frame->data != 0 && frame->flags & FRAME_ANYWHERE) {
        ask_in_place(op, offset, length);
        return;
    } else if (frame->kind == FRAME_PUSH && frame->data != 0) {
        op->copy_error = -(int)frame->data;
    } else if (op->window && range_fits(offset % WINDOW, length, WINDOW)) {
        buffer_write(&op->buffer, offset, op->window + offset % WINDOW, length);
        core_count(COUNTER_STAGED_BYTES, length);
    }
    if (land(op, length) && op->window)
        ask_into_window(op, offset + length);
}

/* The sender's side -------------------------------------------------------------------------------------- */

/* Copies into the receiver's buffer, and tells it so. Returns false if its memory is out of reach. */
static bool push(struct op *op, uint32_t receive_cookie, const struct frame_place *target, uint64_t offset,
                 uint64_t length)
{
    struct link *link = op->peer->link;
    unsigned char *mapped = link_reach(link, target, offset + length);
    if (mapped)
        buffer_read(&op->buffer, offset, mapped + offset, length);
    else if (!link_write(link, target->address + offset, (char *)op->buffer.user.base + offset, length))
        return false;
    core_count(mapped ? COUNTER_DIRECT_BYTES : COUNTER_ATTACH_BYTES, length);
    transmit_control(op->peer,
                     &(struct frame){.kind = FRAME_PUSHED, .cookie = receive_cookie, .span.length = length});
    return true;
}

static void publish_data(struct op *op, struct frame *frame, uint32_t cookie, uint64_t offset,
                         uint64_t length)
{
    struct peer *peer = op->peer;
    frame->cookie = cookie;
    frame->span.offset = offset;
    transmit_fill(peer, transmit_payload(peer, frame, FRAME_DATA, length), &op->buffer, offset, length);
    transmit_publish(peer, FRAME_DATA, length);
    core_count(COUNTER_STREAM_BYTES, length);
}

static int stream_step(struct peer *peer, struct stream_job *job)
{
    struct op *op = op_awaiting(peer, (uint32_t)job->source);
    if (!op)
        return 0;
    struct frame_span *span = &job->span;
    int64_t pushed = heap_copy_push(peer, FRAME_PUSH, job, &op->buffer);
    if (pushed < 0)
        return -EAGAIN;
    uint64_t length = (uint64_t)pushed;
    if (length == 0) {
        length = min_u64(span->length, ring_payload_max(peer->out.capacity));
        struct frame *frame = transmit_reserve(peer, FRAME_DATA, length);
        if (!frame)
            return -EAGAIN;
        publish_data(op, frame, job->cookie, span->offset, length);
    }
    span->offset += length;
    span->length -= length;
    if (span->length == 0 && job->whole)
        op_finish(op, 0);
    return span->length > 0;
}

static void stream(struct op *op, uint32_t receive_cookie, const struct frame_span *span, unsigned flags)
{
    transmit_stream(op->peer, &(struct stream_job){.step = stream_step,
                                                   .needs_application = op->buffer.user.copy != NULL,
                                                   .whole = flags & FRAME_WHOLE,
                                                   .is_anywhere = flags & FRAME_ANYWHERE,
                                                   .cookie = receive_cookie,
                                                   .source = op->cookie,
                                                   .span = *span});
}

/* It claims only what it can write at once, so the receiver can finish alone if this rank goes off to
 * compute. */
static uint64_t help_by_ring(struct peer *peer, struct op *op)
{
    struct help *help = &peer->help;
    if (!transmit_reserve(peer, FRAME_DATA, help->span.chunk))
        return 0;
    int chunk = claim_take(&peer->out.ring->claim, help->ticket, true);
    if (chunk < 0) {
        help->ticket = 0;
        return 0;
    }
    uint64_t offset = (uint64_t)chunk * help->span.chunk;
    uint64_t length = min_u64(help->span.chunk, help->span.length - offset);
    publish_data(op, ring_slot(&peer->out), help->receive_cookie, offset, length);
    return length;
}

/* Takes one chunk of the copy that the receiver is sharing. Returns its length, or 0 if it can do no more for
 * now.
 */
static uint64_t help_step(struct peer *peer)
{
    struct help *help = &peer->help;
    struct op *op = op_awaiting(peer, help->send_cookie);
    if (help->is_by_ring && op && peer->out.ring && !peer->log)
        return help_by_ring(peer, op);
    bool able = op && peer->out.ring && !help->is_by_ring &&
                (link_reach(peer->link, &help->span.place, help->span.length) || link_can_attach(peer->link));
    int chunk = able ? claim_take(&peer->out.ring->claim, help->ticket, true) : -1;
    if (chunk < 0) {
        help->ticket = 0;
        return 0;
    }
    struct frame_span span = {.offset = (uint64_t)chunk * help->span.chunk};
    span.length = min_u64(help->span.chunk, help->span.length - span.offset);
    if (!push(op, help->receive_cookie, &help->span.place, span.offset, span.length)) {
        stream(op, help->receive_cookie, &span, 0);
        help->ticket = 0;
    }
    return span.length;
}

static void on_request_from_receiver(struct op *op, const struct frame *frame)
{
    if (!range_fits(frame->span.offset, frame->span.length, op->buffer.user.length))
        return;
    if (frame->kind == FRAME_CTS) {
        stream(op, frame->data, &frame->span, frame->flags);
    } else {
        op->peer->help = (struct help){(uint32_t)frame->tag, frame->cookie, frame->data, frame->span,
                                       frame->flags & FRAME_BY_RING};
        peer_mark_busy(op->peer);
    }
}

/* Both sides --------------------------------------------------------------------------------------------- */

void transfer_on_frame(struct peer *peer, const struct frame *frame, const void *payload)
{
    struct op *op = op_awaiting(peer, frame->cookie);
    if (!op && frame->kind == FRAME_CTS)
        transfer_answer(peer, frame->data, -ENOENT);
    if (!op)
        return;
    if (frame->kind == FRAME_DONE)
        op_finish(op, -(int)frame->data);
    else if (frame->kind == FRAME_DATA || frame->kind == FRAME_PUSHED || frame->kind == FRAME_PUSH)
        on_bytes_from_sender(op, frame, payload);
    else
        on_request_from_receiver(op, frame);
}

int transfer_advance(struct peer *peer)
{
    int steps = 0;
    /* Our own pulls come first: when two ranks exchange, each has enough to do. */
    for (uint64_t copied = 0; copied < BYTES_PER_PASS && (steps == 0 || peer->log || !gate_is_wanted());
         steps++) {
        struct op *op = list_is_empty(&peer->pulls) ? NULL : op_from_link(peer->pulls.next);
        uint64_t length = 0;
        if (op && !leaves_it_to_sender(op)) {
            copied += pull_step(op);
            continue;
        }
        if (peer->help.ticket == 0 || (length = help_step(peer)) == 0)
            return steps + (op != NULL); /* it must not sleep on a sender that may be away */
        copied += length;
        if (op && ring_peek(&peer->in))
            return steps + 1;
    }
    return steps;
}

int belay_lmt_offer(struct belay_endpoint *endpoint, belay_addr_t address, const struct belay_buffer *buffer,
                    struct belay_request *request, struct belay_cookie *cookie)
{
    struct op *op = op_init(request, OP_ONCE, endpoint, address, 0, buffer);
    int error = gate_enter();
    if (error < 0)
        return op_refuse(op, error);
    op->peer = peer_lookup(endpoint, address, &error);
    if (op->peer && (op->peer->error < 0 || !op_await(op)))
        error = peer_report(address, op->peer->error < 0 ? op->peer->error : -ENOMEM);
    if (!op->peer || error < 0)
        return gate_leave(op_refuse(op, error));
    request->status = (struct belay_status){.peer = address};
    buffer_rewind(&op->buffer);
    struct cookie_fields fields = {belay_self(endpoint), address, op->cookie, transmit_place(op)};
    cookie->length = buffer->length;
    memcpy(cookie->internal, &fields, sizeof(fields));
    return gate_leave(0);
}

int belay_lmt_fetch(struct belay_endpoint *endpoint, const struct belay_cookie *cookie,
                    const struct belay_buffer *buffer, struct belay_request *request)
{
    struct cookie_fields fields;
    memcpy(&fields, cookie->internal, sizeof(fields));
    struct op *op = op_init(request, OP_ONCE, endpoint, fields.sender, 0, buffer);
    if (fields.receiver != belay_self(endpoint) || fields.cookie == 0)
        return op_refuse(op, fail(last_error(), -EINVAL, "the cookie is not an offer to this endpoint"));
    int error = gate_enter();
    if (error < 0)
        return op_refuse(op, error);
    struct peer *peer = peer_lookup(endpoint, fields.sender, &error);
    if (!peer)
        return gate_leave(op_refuse(op, error));
    receive_describe(op, peer, 0, 0, cookie->length);
    transfer_accept(op, peer, (uint32_t)fields.cookie, &fields.place);
    return gate_leave(op_started(op));
}
