/* From the rings in the outbox onto a lane. */
#include "libclient/lane/lane.h"

void lane_end_message(struct lane *lane)
{
    if (lane->message)
        lane_ops(lane)->send(lane->connection, lane->message_length);
    lane->message = NULL;
}

static NOINLINE bool begin_message(struct lane *lane)
{
    lane_end_message(lane);
    lane->message_length = 0;
    lane->is_unflushed = true;
    return (lane->message = lane_ops(lane)->reserve(lane->connection));
}

void *lane_append(struct lane *lane, enum wire_type type, uint32_t flow, size_t length)
{
    size_t bytes = sizeof(struct wire_record) + length;
    if ((!lane->message || lane->message_length + bytes > DRIVER_MESSAGE_MAX) && !begin_message(lane))
        return NULL;
    struct wire_record *header = (struct wire_record *)(lane->message + lane->message_length);
    *header = (struct wire_record){type, (uint32_t)length, flow};
    lane->message_length += bytes;
    return header + 1;
}

static NOINLINE bool open_flow(struct lane_flow *flow)
{
    struct wire_lent *room = lane_append(flow->lane, WIRE_LENT, flow->name, sizeof(*room));
    if (room)
        *room = (struct wire_lent){ring_mark(&flow->cursor), .index = flow->peers_index};
    flow->must_open = !room;
    return room;
}

/* Returns false if some are left. */
static bool send_frames(struct lane_flow *flow, int *work)
{
    struct ring_end *cursor = &flow->cursor;
    if (unlikely(flow->must_open) && !open_flow(flow))
        return false;
    struct frame copy;
    for (const struct frame *frame; (frame = ring_peek(cursor)); ++*work) {
        unsigned kind = frame->kind;
        size_t length = frame->length;
        if (unlikely(frame_is_copy(kind))) {
            copy = *frame;
            frame = &copy;
            if (!lane_copy(flow, &copy, work))
                return false;
        }
        void *room = lane_append(flow->lane, WIRE_FRAME, flow->name, flow_record_length(kind, length));
        if (unlikely(!room))
            return false;
        flow_write(room, frame, cursor);
        flow->copied = 0;
        ring_step(cursor, kind, length);
        core_count(COUNTER_LANE_FRAMES, 1);
        core_count(COUNTER_RELAYED_BYTES, length);
    }
    return true;
}

bool lane_send(struct lane *lane, int *work)
{
    if (unlikely(lane->state == LANE_MEETING) && !lane_meet(lane))
        return true;
    if (unlikely(lane->owes_beat))
        lane->owes_beat = !lane_append(lane, WIRE_BEAT, 0, 0);
    bool is_done = !lane->owes_beat;
    LIST_FOR_EACH (node, &lane->flows) {
        struct lane_flow *flow = (struct lane_flow *)node;
        if (unlikely(flow->owes_key))
            is_done &= lane_answer_for_key(flow);
        if (flow->cursor.ring)
            is_done &= send_frames(flow, work);
    }
    LIST_FOR_EACH (node, &lane->flows)
        is_done &= lane_return_credit((struct lane_flow *)node);
    if (lane->is_unflushed) {
        lane->is_unflushed = false;
        lane->idle_ticks = 0;
        lane_end_message(lane);
        lane_ops(lane)->flush(lane->connection);
        carrier_count_work(lane->carrier);
    }
    if (unlikely(!is_done) && !list_is_empty(&lane->flows)) /* they take turns at being first */
        list_append(&lane->flows, list_pop(&lane->flows));
    return !is_done || lane->connection->is_blocked;
}

bool lane_awaits_peer(const struct lane *lane)
{
    for (const struct list *node = lane->flows.next; node != &lane->flows; node = node->next) {
        const struct lane_flow *flow = (const struct lane_flow *)node;
        if (flow->awaits_key || flow->gets_pending > 0 ||
            (flow->peer->one_sided_pending > 0 && flow->peer->awaited.count > 0))
            return true;
    }
    return false;
}

bool lanes_carry(const struct peer *peer)
{
    return peer->lane_flow && peer->lane_flow->cursor.ring;
}

bool lanes_read_anywhere(const struct peer *peer)
{
    return lanes_carry(peer) && peer->lane_flow->lane->carrier->everything;
}
