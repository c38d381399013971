#include "libclient/core/heap_copy.h"

#include "libclient/core/arena.h"
#include "libclient/core/lanes.h"
#include "libclient/core/staging.h"
#include "proto/base/raw_syscall.h"

#define LOCAL_PIECE (512 * KIB) /* bounds a checkpoint's wait */
#define STAGED_PIECE (448 * KIB)
#define LAST_PIECE (128 * KIB) /* nothing overlaps the receiver's copy of that one */

static struct frame_place peers_place(const struct stream_job *job)
{
    return (struct frame_place){.address = job->span.place.address + job->span.offset,
                                .arena = job->span.place.arena};
}

static int64_t publish(struct peer *peer, unsigned kind, const struct stream_job *job, struct frame_place own,
                       uint64_t length)
{
    struct frame *frame = transmit_reserve(peer, kind, 0); /* the caller has seen that there is room */
    struct frame_place theirs = peers_place(job);
    if (peer->link->path->is_remote)
        arena_back(own, length);
    frame->flags = peer->link->path->is_remote && (own.arena == 0 || theirs.arena == 0) ? FRAME_ANYWHERE : 0;
    frame->cookie = job->cookie;
    frame->data = 0;
    frame->copy =
        (struct frame_copy){job->span.offset, length, own.address, theirs.address, own.arena, theirs.arena};
    transmit_publish(peer, kind, 0);
    return (int64_t)length;
}

static bool must_yield_to_engine(const struct peer *peer)
{
    return core.node_is_full && !core.crowded && !lanes_carry(peer);
}

static uint64_t next_piece(uint64_t remaining)
{
    return remaining > STAGED_PIECE     ? STAGED_PIECE
           : remaining > 2 * LAST_PIECE ? remaining - LAST_PIECE
                                        : remaining;
}

/* One at a time, since its receive may be a long way off. */
static struct {
    struct peer *peer;
    uint32_t cookie;
    unsigned char *bytes; /* or NULL */
    uint64_t length;
} early;

static const struct op *early_send(void)
{
    return early.bytes ? op_awaiting(early.peer, early.cookie) : NULL;
}

void heap_copy_stage_early(struct op *op)
{
    if (early_send() || op->buffer.user.length < LAST_PIECE || !buffer_is_contiguous(&op->buffer.user) ||
        lanes_read_anywhere(op->peer))
        return;
    if (early.bytes)
        staging_give_back(early.bytes);
    early.peer = op->peer;
    early.cookie = op->cookie;
    early.length = next_piece(op->buffer.user.length);
    if (!(early.bytes = staging_take(early.length)))
        return;
    if (must_yield_to_engine(op->peer))
        raw_syscall(SYS_sched_yield, 0, 0, 0); /* the request leaves first */
    buffer_read(&op->buffer, 0, early.bytes, early.length);
}

static int stage(struct peer *peer, struct buffer *source, uint64_t offset, uint64_t length,
                 unsigned char **staged)
{
    const struct op *op = early_send();
    if (op && &op->buffer == source && offset == 0 && length <= early.length) {
        staging_lend_taken(peer, *staged = early.bytes);
        early.bytes = NULL;
        return 0;
    }
    int error = staging_lend(peer, length, staged);
    if (error == 0)
        buffer_read(source, offset, *staged, length);
    return error;
}

static int64_t push_staged(struct peer *peer, unsigned kind, const struct stream_job *job,
                           struct buffer *source)
{
    uint64_t length = next_piece(job->span.length);
    unsigned char *staged;
    int error = stage(peer, source, job->span.offset, length, &staged);
    if (error < 0)
        return error == -EAGAIN ? error : 0;
    core_count(COUNTER_STAGED_BYTES, length);
    core.owes_yield = must_yield_to_engine(peer);
    struct belay_buffer piece = belay_bytes(staged, length);
    publish(peer, kind, job, arena_place_of(&piece), length);
    lanes_send_now(peer); /* while the next piece is staged */
    return (int64_t)length;
}

int64_t heap_copy_push(struct peer *peer, unsigned kind, const struct stream_job *job, struct buffer *source)
{
    struct frame_place target = peers_place(job);
    bool is_direct = job->is_anywhere && lanes_read_anywhere(peer);
    if ((target.arena == 0 && !is_direct) || peer->log)
        return 0;
    if (!transmit_reserve(peer, kind, 0))
        return -EAGAIN;
    uint64_t length = min_u64(job->span.length, peer->link->path->is_remote ? FRAME_COPY_MAX : LOCAL_PIECE);
    if (!peer->link->path->is_remote) {
        unsigned char *mapped = link_reach(peer->link, &target, length);
        if (!mapped)
            return 0;
        buffer_read(source, job->span.offset, mapped, length);
        core_count(COUNTER_DIRECT_BYTES, length);
        return publish(peer, kind, job, (struct frame_place){0}, length);
    }
    struct frame_place own = arena_place_of(&source->user);
    if (own.address == 0 || (own.arena == 0 && !is_direct) || job->whole)
        return push_staged(peer, kind, job, source);
    own.address += job->span.offset;
    core_count(COUNTER_HEAP_BYTES, own.arena != 0 ? length : 0);
    return publish(peer, kind, job, own, length);
}

int64_t heap_copy_fetch(struct peer *peer, const struct stream_job *job, struct frame_place target)
{
    if (!transmit_reserve(peer, FRAME_PUT_FETCH, 0))
        return -EAGAIN;
    bool is_remote = peer->link->path->is_remote;
    uint64_t length = min_u64(job->span.length, is_remote ? FRAME_COPY_MAX : LOCAL_PIECE);
    if (!is_remote) {
        struct frame_place source = peers_place(job);
        const unsigned char *mapped = link_reach(peer->link, &source, length);
        if (!mapped)
            return 0;
        copy_bytes((void *)target.address, mapped, length);
    }
    core_count(is_remote ? COUNTER_HEAP_BYTES : COUNTER_DIRECT_BYTES, length);
    return publish(peer, FRAME_PUT_FETCH, job, target, length);
}
