#include "libclient/core/transmit.h"

#include "libclient/core/lanes.h"
#include "libclient/core/outbox.h"

#include <sys/eventfd.h>

/* Frames that one flush may send, so that a peer who keeps up cannot hold the gate for ever. */
#define FLUSH_FRAMES_MAX RING_SLOTS

struct queued_control {
    struct list link;
    struct frame frame;
};

void transmit_ring_doorbell(struct peer *peer)
{
    if (peer->lane_flow && lanes_take_frame(peer))
        return;
    segment_ring_doorbell(peer->link->inbox, peer->out_index);
    link_wake(peer->link);
    if (!peer->link->path->is_remote)
        ring_pages_count(peer);
}

static bool owes_answers(struct peer *peer)
{
    bool owes = !list_is_empty(&peer->controls);
    for (struct list *node = peer->streams.next; node != &peer->streams && !owes; node = node->next)
        owes = ((struct stream_job *)node)->is_one_sided;
    return owes;
}

bool transmit_connect(struct peer *peer)
{
    if (peer->out.ring)
        return true;
    if (!link_connect(peer->link))
        return false;
    if (peer->link->path->is_remote) {
        if (!outbox_connect(peer, owes_answers(peer) || peer->endpoint->layer))
            return false;
    } else {
        struct ring *ring = link_claim_ring(peer->link, &peer->out_index);
        if (!ring)
            return false;
        peer_name_ring(peer, ring);
        ring_pages_adopt(peer);
    }
    if (core.sequencer)
        core.sequencer->on_ring_out(peer);
    return true;
}

/* To a sequencer, a rank that is not there yet is a ring with no room. */
static bool connect_ring(struct peer *peer)
{
    return peer->out.ring || peer->log || transmit_connect(peer);
}

static bool write_control(struct peer *peer, const struct frame *frame)
{
    struct frame *slot = transmit_reserve_leaving(peer, frame->kind, 0, 0);
    if (!slot)
        return false;
    slot->flags = frame->flags;
    slot->tag = frame->tag;
    slot->data = frame->data;
    slot->cookie = frame->cookie;
    slot->span = frame->span;
    transmit_publish(peer, frame->kind, 0);
    return true;
}

void transmit_control(struct peer *peer, const struct frame *frame)
{
    if (peer->error == -EHOSTDOWN ||
        (list_is_empty(&peer->controls) && connect_ring(peer) && write_control(peer, frame)))
        return;
    struct queued_control *queued = core_alloc(sizeof(*queued));
    if (!queued)
        return;
    queued->frame = *frame;
    list_append(&peer->controls, &queued->link);
    peer_mark_busy(peer);
}

void transmit_stream(struct peer *peer, const struct stream_job *job)
{
    struct stream_job *queued = peer->error == -EHOSTDOWN ? NULL : core_alloc(sizeof(*queued));
    if (!queued)
        return;
    *queued = *job;
    list_append(&peer->streams, &queued->link);
    peer_mark_busy(peer);
}

static int flush_controls(struct peer *peer)
{
    int frames = 0;
    LIST_FOR_EACH (node, &peer->controls) {
        struct queued_control *queued = CONTAINER_OF(node, struct queued_control, link);
        if (!write_control(peer, &queued->frame))
            break;
        list_remove(node);
        pool_free(queued, sizeof(*queued));
        frames++;
    }
    return frames;
}

static int flush_sends(struct peer *peer)
{
    int frames = 0;
    while (!list_is_empty(&peer->sends) && frames < FLUSH_FRAMES_MAX) {
        struct op *op = op_from_link(peer->sends.next);
        if (!op->write(op))
            break;
        frames++;
    }
    peer->clear = list_is_empty(&peer->sends) && peer->error == 0;
    return frames;
}

static int flush_streams(struct peer *peer, bool wholly)
{
    int frames = 0;
    LIST_FOR_EACH (node, &peer->streams) {
        struct stream_job *job = CONTAINER_OF(node, struct stream_job, link);
        if (job->needs_application && !wholly)
            continue;
        for (int more = 1; more > 0; frames++) {
            more = frames < FLUSH_FRAMES_MAX && !(wholly && core.owes_yield) ? job->step(peer, job) : -EAGAIN;
            if (more < 0)
                return frames;
        }
        list_remove(node);
        pool_free(job, sizeof(*job));
    }
    return frames;
}

/* The application may go off and compute. A local origin kicks our service thread as it takes answers in, and
 * for one on another node the engine does when credit comes. `credit` is what there was before the last try.
 */
static void ask_for_kick(struct ring *ring, uint64_t credit)
{
    if (!(atomic_load(&ring->wants_credit) & RING_WANTS_KICK))
        atomic_fetch_or(&ring->wants_credit, RING_WANTS_KICK);
    if (atomic_load(&ring->credit) != credit)
        eventfd_write(attachment.kick, 1);
}

int transmit_flush(struct peer *peer, bool wholly)
{
    if (!connect_ring(peer))
        return 0;
    bool is_remote = peer->link->path->is_remote && peer->out.ring && (!peer->log || core.is_one_sided);
    uint64_t credit = is_remote ? atomic_load(&peer->out.ring->credit) : 0;
    int frames = flush_controls(peer);
    if (wholly)
        frames += flush_sends(peer);
    frames += flush_streams(peer, wholly);
    if (is_remote && owes_answers(peer))
        ask_for_kick(peer->out.ring, credit);
    return frames;
}

void transmit_in_order(struct op *op)
{
    struct peer *peer = op->peer;
    op_set_state(op, OP_QUEUED);
    list_append(&peer->sends, op_link(op));
    peer->clear = false;
    if (connect_ring(peer))
        flush_sends(peer);
    if (!list_is_empty(&peer->sends))
        peer_mark_busy(peer);
}

void transmit_abandon(struct peer *peer, int error)
{
    for (struct list *node; (node = list_pop(&peer->controls));)
        pool_free(node, sizeof(struct queued_control));
    for (struct list *node; (node = list_pop(&peer->streams));)
        pool_free(node, sizeof(struct stream_job));
    for (struct list *node; (node = list_pop(&peer->sends));)
        op_finish(op_from_link(node), error);
}
