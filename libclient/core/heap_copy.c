#include "libclient/core/heap_copy.h"

#include "libclient/core/arena.h"
#include "libclient/core/staging.h"

#define LOCAL_PIECE (512 * KIB) /* bounds a checkpoint's wait */
#define STAGED_PIECE (512 * KIB)
#define LAST_PIECE (128 * KIB) /* nothing overlaps the receiver's copy of that one */

static struct frame_place peers_place(const struct stream_job *job)
{
    return (struct frame_place){.address = job->span.place.address + job->span.offset,
                                .arena = job->span.place.arena};
}

/* The slot has been reserved. */
static int64_t publish(struct peer *peer, unsigned kind, const struct stream_job *job, struct frame_place own,
                       uint64_t length)
{
    struct frame *frame = ring_slot(&peer->out);
    struct frame_place theirs = peers_place(job);
    if (peer->link->is_remote)
        arena_back(own, length);
    frame->cookie = job->cookie;
    frame->data = 0;
    frame->copy =
        (struct frame_copy){job->span.offset, length, own.address, theirs.address, own.arena, theirs.arena};
    transmit_publish(peer, kind, 0);
    return (int64_t)length;
}

static int64_t push_staged(struct peer *peer, unsigned kind, const struct stream_job *job,
                           struct buffer *source)
{
    uint64_t length = min_u64(job->span.length, STAGED_PIECE);
    if (length == job->span.length && length > 2 * LAST_PIECE)
        length -= LAST_PIECE;
    unsigned char *staged;
    int error = staging_lend(peer, length, &staged);
    if (error < 0)
        return error == -EAGAIN ? error : 0;
    buffer_read(source, job->span.offset, staged, length);
    core_count(COUNTER_STAGED_BYTES, length);
    core.owes_yield = core.node_is_full && !core.crowded;
    struct belay_buffer piece = belay_bytes(staged, length);
    return publish(peer, kind, job, arena_place_of(&piece), length);
}

int64_t heap_copy_push(struct peer *peer, unsigned kind, const struct stream_job *job, struct buffer *source)
{
    struct frame_place target = peers_place(job);
    if (target.arena == 0)
        return 0;
    if (!transmit_reserve(peer, kind, 0))
        return -EAGAIN;
    uint64_t length = min_u64(job->span.length, peer->link->is_remote ? FRAME_COPY_MAX : LOCAL_PIECE);
    if (!peer->link->is_remote) {
        unsigned char *mapped = link_reach(peer->link, &target, length);
        if (!mapped)
            return 0;
        buffer_read(source, job->span.offset, mapped, length);
        core_count(COUNTER_DIRECT_BYTES, length);
        return publish(peer, kind, job, (struct frame_place){0}, length);
    }
    struct frame_place own = arena_place_of(&source->user);
    if (own.arena == 0 || job->whole)
        return push_staged(peer, kind, job, source);
    own.address += job->span.offset;
    core_count(COUNTER_HEAP_BYTES, length);
    return publish(peer, kind, job, own, length);
}

int64_t heap_copy_fetch(struct peer *peer, const struct stream_job *job, struct frame_place target)
{
    if (!transmit_reserve(peer, FRAME_PUT_FETCH, 0))
        return -EAGAIN;
    bool is_remote = peer->link->is_remote;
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
