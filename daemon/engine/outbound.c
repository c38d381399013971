#include "daemon/engine/outbound.h"

#include "daemon/engine/copy.h"
#include "daemon/engine/events.h"
#include "daemon/engine/lanes.h"
#include "proto/network/flow.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define SCRIBBLED "it has scribbled on a ring that leads to another node"

/* A flow asks for a lane after this many frames, and so many bytes count as one more. Each time that comes to
 * nothing, it waits longer. */
#define HEAT_FIRST 32
#define HEAT_BYTES (32 * KIB)
#define HEAT_GROWTH 4
#define HEAT_MAX 65536

/*  ASKING -> FLOWING -> LENDING -> LENT
 *                   \> VACATING
 *
 * A lost connection, a refusal, a closed lane, a vacated ring and the question whether all has arrived lead
 * back to ASKING; or to IDLE if there is nothing to ask, so that it takes no ring at the other end. It is
 * FINISHED when its rank has closed and all has arrived, or its target has ended. */
enum flow_state {
    IDLE,
    ASKING,
    FLOWING,
    VACATING,
    LENDING,
    LENT,
    FINISHED,
};

struct outbound {
    uint64_t flow;
    struct list in_route;
    struct list active; /* empty while there is nothing to send */
    struct port *port;
    struct route *route;
    struct wire_open names;
    uint32_t index, generation; /* of its ring */
    enum flow_state state;
    bool owes_receipt;
    struct ring_end cursor; /* the next frame to send */
    uint64_t credit;
    uint64_t furthest; /* that the cursor has been */
    uint64_t heat, heat_wanted;
    uint64_t lane; /* that it is lent to */
    uint64_t relayed_bytes, rdma_bytes, socket_bytes;
    struct copy copy; /* the frame at the cursor, if it is one */
};

static void *flows; /* a tsearch tree */
static uint64_t last_flow;

/* The rank may rename a ring as soon as it has credit for every frame. Call this after reading from it. */
static bool has_ring(const struct outbound *out)
{
    if (!(out->port->job->flags & JOB_RECYCLES))
        return true;
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&out->cursor.ring->generation, memory_order_relaxed) == out->generation;
}

static const struct frame *next_frame(const struct outbound *out)
{
    const struct frame *frame = ring_peek(&out->cursor);
    return frame && has_ring(out) ? frame : NULL;
}

static bool is_all_credited(const struct outbound *out)
{
    return out->credit == out->furthest && !next_frame(out);
}

static bool is_wanted_back(const struct outbound *out)
{
    return out->port->job->flags & JOB_RECYCLES && atomic_load(&out->cursor.ring->turn) == RING_WANTED_BACK &&
           !is_all_credited(out);
}

static void halt(struct outbound *out, enum flow_state state)
{
    out->state = state;
    list_detach(&out->active);
    copy_end(&out->copy);
}

static void report_if_all_arrived(struct port *port)
{
    if (!port->awaits_receipts || port->receipts_owed > 0)
        return;
    port->awaits_receipts = false;
    if (port->is_closed)
        areas_remove_all(port);
    engine_report(port->is_closed ? EVENT_RANK_FLUSHED : EVENT_RANK_SETTLED, port->job->context, port->rank,
                  "", 0);
}

static void take_receipt(struct outbound *out)
{
    out->port->receipts_owed -= out->owes_receipt;
    out->owes_receipt = false;
    report_if_all_arrived(out->port);
}

static void finish(struct outbound *out)
{
    halt(out, FINISHED);
    take_receipt(out);
}

static void ask(struct outbound *out)
{
    if (out->port->job->flags & JOB_RECYCLES && is_all_credited(out)) {
        halt(out, IDLE);
        take_receipt(out);
        return;
    }
    halt(out, ASKING);
    out->names.credit = out->credit;
    if (out->route->is_met)
        link_post(out->route->link, WIRE_OPEN, out->flow, &out->names, sizeof(out->names));
}

static void pass_credit_on(struct outbound *out, uint64_t credit)
{
    struct ring *ring = out->cursor.ring;
    bool was_short =
        !ring_has_room(&out->cursor, FRAME_DATA, ring_payload_max(out->cursor.capacity), RING_CONTROL_SLOTS);
    if (credit == out->credit) /* the ring may be another flow's by now */
        return;
    out->credit = credit;
    ring_set_credit(&out->cursor, credit);
    if (atomic_load(&ring->turn) != RING_IN_USE && is_all_credited(out))
        atomic_store(&ring->turn, RING_IN_USE);
    /* Sequentially consistent, as is the rank's store of what it wants before it reads the credit again. */
    atomic_store(&ring->credit, credit);
    uint32_t wants = atomic_load(&ring->wants_credit) ? atomic_exchange(&ring->wants_credit, 0) : 0;
    /* It is polling for this, if it has used all that it had. */
    engine_has_served_rank |= was_short;
    if (wants)
        port_wake(out->port);
    if (wants & RING_WANTS_KICK)
        port_kick(out->port);
}

/* For one whose target has ended. */
static void discard_if_wanted_back(struct outbound *out)
{
    if (!is_wanted_back(out))
        return;
    ring_skip_published(&out->cursor);
    pass_credit_on(out, out->furthest = ring_mark(&out->cursor));
}

/* It may have something to do. */
static void activate(struct outbound *out)
{
    if (out->state == IDLE)
        ask(out);
    else if (out->state == FINISHED)
        discard_if_wanted_back(out);
    else if (out->state == FLOWING && list_is_empty(&out->active))
        list_append(&out->route->link->rail->sending, &out->active);
}

static void close_flow(struct outbound *out)
{
    struct counters *counters = &out->port->counters;
    counters->value[COUNTER_RELAYED_BYTES] += out->relayed_bytes;
    counters->value[COUNTER_RDMA_BYTES] += out->rdma_bytes;
    counters->value[COUNTER_SOCKET_BYTES] += out->socket_bytes;
    halt(out, FINISHED);
    out->port->outbound[out->index] = NULL;
    list_remove(&out->in_route);
    tdelete(out, &flows, compare_numbers);
    free(out);
}

/* An earlier daemon, or a lane, may have sent any of what is there. The other end says how much. */
static void take_ring_up(struct outbound *out)
{
    out->credit = flow_take_up(&out->cursor, out->cursor.ring, out->port->capacity);
    out->furthest = ring_mark(&out->cursor);
    if (!has_ring(out))
        out->furthest = out->credit;
    ask(out);
}

static void open_flow(struct port *port, uint32_t index)
{
    if (!(port->charged[index / 64] >> index % 64 & 1) &&
        !port_charge(port, &port->out, ring_bytes(port->capacity)))
        return;
    port->charged[index / 64] |= 1ULL << index % 64;
    struct engine_job *job = port->job;
    struct ring *ring = port_ring(port, port->outbox, index);
    uint32_t generation = job->flags & JOB_RECYCLES ? atomic_load(&ring->generation) : 0;
    const volatile struct ring *header = ring;
    struct wire_open names = {
        job_on_wire(job), port->rank, header->target_rank, header->source_endpoint, header->target_endpoint,
        port->capacity,   0};
    uint32_t node = job_node_of(job, names.target_rank);
    if (generation % 2 == 1) /* the doorbell will ring again */
        return;
    if (node == NO_NODE || node == job->layout->self) {
        port_blame(port, SCRIBBLED);
        return;
    }
    struct outbound *out = port->outbound[index] = engine_allocate(sizeof(*out));
    *out = (struct outbound){.flow = ++last_flow,
                             .port = port,
                             .route = route_between(job, node, port->rank, names.target_rank),
                             .names = names,
                             .index = index,
                             .generation = generation,
                             .cursor.ring = ring,
                             .heat_wanted = HEAT_FIRST};
    list_init(&out->active);
    list_append(&out->route->outbound, &out->in_route);
    engine_index(out, &flows, compare_numbers);
    take_ring_up(out);
}

static void answer_doorbell(struct port *port)
{
    struct segment *outbox = port->outbox;
    for (uint64_t words = atomic_exchange(&outbox->doorbell_summary, 0); words; words &= words - 1) {
        unsigned word = (unsigned)__builtin_ctzl(words);
        for (uint64_t bits = atomic_exchange(&outbox->doorbell[word], 0); bits; bits &= bits - 1) {
            uint32_t index = word * 64 + (unsigned)__builtin_ctzl(bits);
            struct outbound *out = port->outbound[index];
            if (out && has_ring(out)) {
                activate(out);
                continue;
            }
            if (out) {
                take_receipt(out);
                close_flow(out);
            }
            open_flow(port, index);
        }
    }
}

void outbound_on_access(struct driver_access *base, int error)
{
    (void)error; /* a cancelled one is made again on the next connection */
    uint64_t flow = copy_end_access(base);
    struct outbound *out = flow ? engine_find(&flow, &flows, compare_numbers) : NULL;
    if (out)
        out->copy.gets_pending--;
}

/* Returns whether the frame may follow its bytes now, in which case it is the one to send. */
static bool move_bytes(struct outbound *out, struct frame *frame, int *work)
{
    struct copy *copy = &out->copy;
    if (!copy->is_under_way)
        copy_begin(copy, frame);
    struct copy_path path = {out->port, out->route, out->names.target_rank, out->flow};
    for (uint64_t length; (length = copy_start_piece(copy, &path)) > 0; ++*work) {
        *(out->route->link->rail->driver->ops->is_rdma ? &out->rdma_bytes : &out->socket_bytes) += length;
        out->heat += length / HEAT_BYTES;
    }
    *frame = copy->frame;
    return copy_is_done(copy);
}

static bool send_frame(struct outbound *out, const struct frame *frame)
{
    void *room =
        link_append(out->route->link, WIRE_FRAME, out->flow, flow_record_length(frame->kind, frame->length));
    if (!room)
        return false;
    flow_write(room, frame, &out->cursor);
    out->relayed_bytes += frame->length;
    out->heat++;
    engine_has_served_rank |= out->copy.is_under_way; /* it has let us go first, and has more to stage */
    if (out->copy.is_under_way)
        copy_end(&out->copy);
    ring_step(&out->cursor, frame->kind, frame->length);
    if (!ring_mark_is_between(ring_mark(&out->cursor), out->credit, out->furthest))
        out->furthest = ring_mark(&out->cursor);
    return true;
}

/* All that it has sent is ahead of this on the link, so the answer finds nothing under way. */
static void seek_lane(struct outbound *out)
{
    const struct lane *lane = lane_find(out->port, out->names.target_rank);
    out->heat = 0;
    if (!lane) {
        out->heat_wanted = min_u64(HEAT_GROWTH * out->heat_wanted, HEAT_MAX);
        lanes_want(out->route, out->port, out->names.target_rank);
    } else if (lane->state == LANE_UP) {
        halt(out, LENDING);
        out->lane = lane->id;
        link_post(out->route->link, WIRE_LEND, out->flow, &lane->id, sizeof(lane->id));
    }
}

/* It stays active only if it is waiting for the link, for memory or for a get. */
static int serve(struct outbound *out)
{
    int work = 0;
    for (const struct frame *slot; (slot = next_frame(out)); work++) {
        struct frame frame;
        memcpy(&frame, slot, sizeof(frame));
        atomic_signal_fence(memory_order_seq_cst); /* the checks are of the copy */
        frame.stamp = ring_stamp(out->cursor.sequence);
        if (frame.kind - 1U >= FRAME_KIND_END - 1 || frame.length > ring_payload_max(out->cursor.capacity) ||
            !ring_has_room(&out->cursor, frame.kind, frame.length, 0)) {
            if (rail_must_wait(out->route->link->rail))
                return work;
            port_blame(out->port, SCRIBBLED);
            finish(out);
            return work;
        }
        if (((out->copy.is_under_way || frame_is_copy(frame.kind)) && !move_bytes(out, &frame, &work)) ||
            !send_frame(out, &frame))
            return work;
    }
    bool vacates = is_wanted_back(out);
    if ((out->owes_receipt || vacates || out->heat >= out->heat_wanted) &&
        rail_must_wait(out->route->link->rail))
        return work;
    list_detach(&out->active);
    if (out->owes_receipt) {
        ask(out);
    } else if (vacates) {
        halt(out, VACATING);
        link_post(out->route->link, WIRE_VACATE, out->flow, "", 0);
    } else if (out->heat >= out->heat_wanted) {
        seek_lane(out);
    }
    return work;
}

void outbound_answer_doorbells(void)
{
    LIST_FOR_EACH (node, &engine.ports)
        if (atomic_load_explicit(&((struct port *)node)->outbox->doorbell_summary, memory_order_relaxed))
            answer_doorbell((struct port *)node);
}

int outbound_serve(struct rail *rail)
{
    int work = 0;
    LIST_FOR_EACH (node, &rail->sending)
        work += serve(CONTAINER_OF(node, struct outbound, active));
    /* Flows that share a full link take turns at being first. */
    if (work > 0 && !list_is_empty(&rail->sending))
        list_append(&rail->sending, list_pop(&rail->sending));
    return work;
}

void outbound_arm(bool armed)
{
    /* Pairs with the doorbell, which a rank rings before it reads the word. */
    LIST_FOR_EACH (node, &engine.ports)
        atomic_store(&((struct port *)node)->outbox->sleep, armed ? SLEEP_FD : 0);
}

void outbound_settle(struct port *port)
{
    if (port->outbox)
        answer_doorbell(port);
    if (port->is_closed)
        list_detach(&port->link);
    port->awaits_receipts = false;
    for (uint32_t index = 0; port->outbox && index < SEGMENT_RINGS; index++) {
        struct outbound *out = port->outbound[index];
        if (out && out->state != FINISHED && !out->owes_receipt) {
            out->owes_receipt = true;
            port->receipts_owed++;
            activate(out);
        }
    }
    port->awaits_receipts = true;
    report_if_all_arrived(port);
}

static bool on_opened(struct outbound *out, const struct wire_opened *opened)
{
    if (opened->is_gone) {
        finish(out);
        discard_if_wanted_back(out);
        return true;
    }
    if (!ring_mark_is_between(opened->next, out->credit, out->furthest) ||
        !ring_mark_is_between(opened->credit, out->credit, opened->next))
        return false;
    ring_seek(&out->cursor, opened->next);
    pass_credit_on(out, opened->credit);
    out->state = FLOWING;
    if (!next_frame(out))
        (out->port->is_closed ? finish : take_receipt)(out);
    if (next_frame(out) || is_wanted_back(out))
        activate(out);
    const struct lane *lane = lane_find(out->port, out->names.target_rank);
    out->heat = lane && lane->state == LANE_UP ? out->heat_wanted : out->heat;
    return true;
}

static bool on_credit(struct outbound *out, uint64_t credit, bool is_last)
{
    if (!ring_mark_is_between(credit, out->credit, ring_mark(&out->cursor)))
        return false;
    if (is_last)
        ring_seek(&out->cursor, credit);
    pass_credit_on(out, credit);
    if (is_last)
        ask(out);
    return true;
}

static bool awaits(const struct outbound *out, const struct wire_record *record)
{
    const struct wire_opened *opened = (const void *)(record + 1);
    enum wire_type answer = record->type;
    return answer == WIRE_OPENED
               ? out->state == ASKING ||
                     (opened->is_gone && (out->state == FLOWING || out->state == VACATING))
               : out->state == FLOWING ||
                     (answer == WIRE_VACATED && (out->state == VACATING || out->state == LENDING));
}

bool outbound_on_answer(struct link *link, const struct wire_record *record)
{
    const uint64_t *body = (const void *)(record + 1);
    struct outbound *out = engine_find(&record->flow, &flows, compare_numbers);
    if (record->length != (record->type == WIRE_OPENED ? sizeof(struct wire_opened) : sizeof(*body)))
        return false;
    if (!out || out->route->link != link || !awaits(out, record))
        return true;
    if (record->type == WIRE_OPENED ? !on_opened(out, (const struct wire_opened *)body)
                                    : !on_credit(out, *body, record->type == WIRE_VACATED)) {
        route_fail_as_corrupt(out->route);
        halt(out, FINISHED);
    }
    return true;
}

bool outbound_on_lent(struct link *link, const struct wire_record *record)
{
    const struct wire_lent *lent = (const void *)(record + 1);
    struct outbound *out = engine_find(&record->flow, &flows, compare_numbers);
    if (record->length != sizeof(*lent))
        return false;
    if (!out || out->route->link != link || out->state != LENDING)
        return true;
    struct lane *lane = lane_find(out->port, out->names.target_rank);
    if (!lane || lane->id != out->lane || lane->state != LANE_UP) {
        ask(out);
    } else if (lent->is_refused || lent->next != ring_mark(&out->cursor) ||
               !ring_mark_is_between(lent->credit, out->credit, lent->next)) {
        lane_revoke(lane);
        ask(out);
    } else {
        pass_credit_on(out, lent->credit);
        out->state = LENT;
        lane_lend(lane, &(struct lent_ring){lent->next, lent->index, out->names.source_endpoint,
                                            out->names.target_endpoint, out->index, out->generation});
    }
    return true;
}

/* The next of the port's flows to that rank, from this ring on; or NULL. */
static struct outbound *next_flow_to(const struct port *port, uint32_t peer, uint32_t *index)
{
    while (*index < SEGMENT_RINGS) {
        struct outbound *out = port->outbound[(*index)++];
        if (out && out->names.target_rank == peer)
            return out;
    }
    return NULL;
}

void outbound_on_lane_up(struct port *port, uint32_t peer)
{
    uint32_t index = 0;
    for (struct outbound *out; (out = next_flow_to(port, peer, &index));) {
        out->heat = out->heat_wanted;
        activate(out);
    }
}

void outbound_on_lane_closed(struct port *port, uint32_t peer, bool has_served)
{
    uint32_t index = 0;
    for (struct outbound *out; (out = next_flow_to(port, peer, &index));) {
        out->heat_wanted = has_served ? HEAT_FIRST : out->heat_wanted;
        if (out->state == LENT)
            take_ring_up(out);
    }
}

void outbound_count(const struct port *port, struct counters *counters)
{
    counters_add(counters, &port->counters);
    for (uint32_t index = 0; port->outbound && index < SEGMENT_RINGS; index++) {
        const struct outbound *out = port->outbound[index];
        if (!out)
            continue;
        counters->value[COUNTER_RELAYED_BYTES] += out->relayed_bytes;
        counters->value[COUNTER_RDMA_BYTES] += out->rdma_bytes;
        counters->value[COUNTER_SOCKET_BYTES] += out->socket_bytes;
    }
}

void outbound_suspend(struct route *route)
{
    LIST_FOR_EACH (node, &route->outbound) {
        struct outbound *out = CONTAINER_OF(node, struct outbound, in_route);
        if (out->state == FLOWING || out->state == VACATING || out->state == LENDING)
            halt(out, ASKING);
    }
}

void outbound_resume(struct route *route)
{
    LIST_FOR_EACH (node, &route->outbound)
        if (CONTAINER_OF(node, struct outbound, in_route)->state == ASKING)
            ask(CONTAINER_OF(node, struct outbound, in_route));
}

void outbound_close_all(struct route *route)
{
    LIST_FOR_EACH (node, &route->outbound)
        close_flow(CONTAINER_OF(node, struct outbound, in_route));
}
