#include "libclient/replay/resend.h"

#include "libclient/core/session.h"
#include "libclient/core/transmit.h"
#include "libclient/replay/journal.h"
#include "libclient/replay/sent_log.h"
#include "libclient/replay/successor.h"

/* Others' entries that one step may pass over. */
#define SKIPS_MAX 65536

/* By rank: the start of an entry that a frame has cut in two. */
static struct piece {
    size_t length;
    _Alignas(8) unsigned char bytes[SENT_ENTRY_MAX];
} * pieces[JOB_LOGGED_RANKS_MAX];

/* The sender's side. A job's `source` is the cursor's chunk, `span.offset` its position, `base` how much of
 * that entry has gone, and `span.length` the position at which to stop. */

static void refuse(struct peer *peer, uint32_t cookie)
{
    transmit_control(peer, &(struct frame){.kind = FRAME_RMA_DONE, .cookie = cookie, .data = ENOSPC});
}

static size_t fill(struct stream_job *job, uint32_t rank, unsigned char *room, size_t capacity)
{
    struct sent_cursor cursor = {job->span.offset, (struct sent_chunk *)job->source};
    size_t used = 0;
    for (unsigned skips = 0; cursor.position < job->span.length && used < capacity && skips < SKIPS_MAX;) {
        const struct frame *entry = sent_log_peek(&cursor);
        size_t bytes = sent_entry_bytes(entry->kind, entry->length);
        if (peer_log_rank(entry->stamp) == rank) {
            size_t length = min_u64(bytes - job->base, capacity - used);
            memcpy(room + used, (const char *)entry + job->base, length);
            used += length;
            job->base = (job->base + length) % bytes;
        } else {
            skips++;
        }
        cursor.position += job->base == 0 ? bytes : 0;
    }
    job->span.offset = cursor.position;
    job->source = (uintptr_t)cursor.chunk;
    return used;
}

static int step(struct peer *peer, struct stream_job *job)
{
    static unsigned char bytes[RING_PAYLOAD_MIN / 4];
    if (!core.sequencer)
        return 0;
    if (!sent_log_has(&(struct sent_cursor){job->span.offset, (struct sent_chunk *)job->source})) {
        refuse(peer, job->cookie);
        return 0;
    }
    if (!transmit_reserve(peer, FRAME_GET_DATA, sizeof(bytes)))
        return -EAGAIN;
    /* A shorter payload may be placed elsewhere, and never needs more room. */
    size_t length = fill(job, peer->link->rank, bytes, sizeof(bytes));
    if (length > 0) {
        ring_slot(&peer->out)->cookie = job->cookie;
        memcpy(ring_payload(&peer->out, FRAME_GET_DATA, length), bytes, length);
        transmit_publish(peer, FRAME_GET_DATA, length);
    }
    return job->span.offset < job->span.length;
}

static void on_request(struct peer *peer, const struct frame *request)
{
    transmit_abandon(peer, 0); /* what an earlier successor had asked for */
    struct sent_cursor cursor;
    if (!sent_log_find((uint32_t)request->tag, &cursor)) {
        refuse(peer, request->cookie);
        return;
    }
    transmit_stream(peer, &(struct stream_job){.step = step,
                                               .is_one_sided = true,
                                               .cookie = request->cookie,
                                               .source = (uintptr_t)cursor.chunk,
                                               .span = {.offset = cursor.position, sent_log_end()}});
}

/* The successor's side */

static struct peer *sequencer_of(uint32_t rank)
{
    return peer_log_peer(peer_log_name(rank, SEQUENCER_ENDPOINT, SEQUENCER_ENDPOINT));
}

void resend_flush(uint32_t rank)
{
    struct peer *peer = pieces[rank] ? sequencer_of(rank) : NULL;
    if (peer && transmit_flush(peer, false) > 0)
        link_kick(peer->link);
}

void resend_ask(uint32_t rank)
{
    struct peer *peer = pieces[rank] ? NULL : sequencer_of(rank);
    if (!peer || !(pieces[rank] = core_alloc(sizeof(struct piece))))
        return;
    pieces[rank]->length = 0;
    peer->one_sided_pending = 1; /* so that its service thread hears of credit */
    transmit_control(
        peer, &(struct frame){.kind = FRAME_GET, .tag = course.cut, .cookie = course.journal->incarnation});
    link_kick(peer->link);
}

void resend_stop_asking(void)
{
    for (uint32_t rank = 0; rank < core.size; rank++) {
        pool_free(pieces[rank], sizeof(struct piece));
        pieces[rank] = NULL;
    }
}

static void on_bytes(uint32_t rank, const unsigned char *bytes, size_t length)
{
    struct piece *piece = pieces[rank];
    const struct frame *entry = (const struct frame *)piece->bytes;
    while (length > 0) {
        size_t head = offsetof(struct frame, bytes);
        size_t wanted = piece->length < head
                            ? head
                            : min_u64(sent_entry_bytes(entry->kind, entry->length), SENT_ENTRY_MAX);
        size_t more = min_u64(wanted - piece->length, length);
        memcpy(piece->bytes + piece->length, bytes, more);
        piece->length += more, bytes += more, length -= more;
        if (piece->length >= head &&
            piece->length >= min_u64(sent_entry_bytes(entry->kind, entry->length), SENT_ENTRY_MAX)) {
            successor_on_entry(rank, entry);
            piece->length = 0;
        }
    }
}

void resend_on_frame(struct peer *peer, const struct frame *frame, const void *payload)
{
    uint32_t rank = peer->link->rank;
    bool is_awaited = rank < core.size && pieces[rank] && frame->cookie == course.journal->incarnation;
    if (frame->kind == FRAME_GET)
        on_request(peer, frame);
    else if (frame->kind == FRAME_GET_DATA && is_awaited)
        on_bytes(rank, payload, frame->length);
    else if (is_awaited)
        successor_on_refusal(rank);
}
