/* From a lane into the rings in the inbox, and their credit back. */
#include "libclient/core/inbox.h"
#include "libclient/lane/lane.h"

bool lanes_write_anywhere(const struct peer *peer)
{
    return peer->lane_flow && peer->lane_flow->producer.ring && peer->lane_flow->lane->carrier->everything;
}

/* The engine has written its last frame to the ring before the peer is told to say this. */
static bool on_lent(struct lane *lane, const struct wire_record *record)
{
    const struct wire_lent *lent = (const void *)(record + 1);
    struct peer *peer = record->length == sizeof(*lent) ? inbox_peer_at(lent->index) : NULL;
    struct lane_flow *flow = peer && peer->link == lane->peer ? lane_flow_of(lane, peer) : NULL;
    if (!flow || flow->peers_name != record->flow)
        return false;
    flow_take_up(&flow->producer, peer->in.ring, peer->in.capacity);
    /* What the peer has is no more than a ring behind, and it is given the rest at once. */
    flow->returned = ring_mark(&flow->producer) - ((uint64_t)RING_SLOTS << 32);
    flow->last_copy = (uint32_t)flow->producer.sequence;
    return ring_mark(&flow->producer) == lent->next;
}

static ALWAYS_INLINE bool on_frame(struct lane_flow *flow, const struct wire_record *record)
{
    struct ring_end *producer = &flow->producer;
    if (unlikely(!producer->ring))
        return false;
    ring_set_credit(producer, ring_mark(&flow->peer->in));
    const struct frame *frame = flow_land(producer, record);
    if (unlikely(!frame))
        return false;
    if (unlikely(frame->kind >= FRAME_PUT)) {
        lanes.has_request |= frame_is_request(frame->kind);
        if (frame_is_copy(frame->kind) && frame->copy.sender_arena != 0) /* those bytes may be staged */
            flow->last_copy = (uint32_t)producer->sequence;
    }
    inbox_watch(flow->peer);
    return true;
}

static bool on_credit(struct lane_flow *flow, uint64_t credit)
{
    struct ring *ring = flow->cursor.ring;
    if (!ring || !ring_mark_is_between(credit, atomic_load_explicit(&ring->credit, memory_order_relaxed),
                                       ring_mark(&flow->cursor)))
        return false;
    atomic_store_explicit(&ring->credit, credit, memory_order_relaxed);
    if (unlikely(atomic_load_explicit(&ring->wants_credit, memory_order_relaxed)))
        lanes.has_request |= atomic_exchange(&ring->wants_credit, 0) & RING_WANTS_KICK;
    return true;
}

static NOINLINE bool on_rare_record(struct lane *lane, struct lane_flow *flow,
                                    const struct wire_record *record)
{
    const struct wire_key *terms = (const void *)(record + 1);
    if (record->type == WIRE_BEAT || record->type == WIRE_LENT)
        return record->type == WIRE_BEAT || on_lent(lane, record);
    if (!flow || record->length != sizeof(*terms))
        return false;
    if (record->type == WIRE_KEY_GRANT) {
        lane_on_key(flow, terms);
    } else {
        flow->wanted = terms->granule;
        flow->owes_key = true;
    }
    return record->type == WIRE_KEY_GRANT || record->type == WIRE_KEY_WANTED;
}

static ALWAYS_INLINE bool on_record(struct lane *lane, const struct wire_record *record)
{
    struct list *node = lane->flows.next;
    while (node != &lane->flows && ((struct lane_flow *)node)->peers_name != record->flow)
        node = node->next;
    struct lane_flow *flow = node == &lane->flows ? NULL : (struct lane_flow *)node;
    if (likely(flow && record->type == WIRE_FRAME))
        return on_frame(flow, record);
    if (flow && record->type == WIRE_CREDIT && record->length == sizeof(uint64_t))
        return on_credit(flow, *(const uint64_t *)(record + 1));
    return on_rare_record(lane, flow, record);
}

void lane_on_message(void *context, const void *bytes, size_t length)
{
    struct lane *lane = context;
    if (unlikely(lane->state != LANE_UP))
        lane_go_up(lane);
    lane->nudge_at = lane->nudge_pause = 0;
    lane->idle_ticks = 0;
    lane_make_due(lane);
    for (size_t at = 0; at < length && !lane->is_broken;) {
        const struct wire_record *record = (const void *)((const char *)bytes + at);
        if (!range_fits(at, sizeof(*record), length) ||
            !range_fits(at + sizeof(*record), record->length, length) || !on_record(lane, record))
            lane_break(lane, -EBADMSG, "the peer sent a malformed record");
        else
            at += sizeof(*record) + record->length;
    }
    core_stir();
}

bool lane_return_credit(struct lane_flow *flow)
{
    uint64_t consumed = ring_mark(&flow->peer->in);
    if (!flow->producer.ring || consumed == flow->returned)
        return true;
    bool frees_staging =
        !flow_has_reached(flow->returned, flow->last_copy) && flow_has_reached(consumed, flow->last_copy);
    if (!flow->lane->message && !frees_staging &&
        !flow_marks_differ(&flow->producer, flow->returned, consumed, FLOW_OWED_SHARE))
        return true;
    uint64_t *room = lane_append(flow->lane, WIRE_CREDIT, flow->name, sizeof(*room));
    if (!room)
        return false;
    *room = flow->returned = consumed;
    if (flow_has_reached(consumed, flow->last_copy))
        flow->last_copy = (uint32_t)(consumed >> 32); /* so that it never seems ahead again */
    return true;
}
