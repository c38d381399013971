#include "daemon/engine/inbound.h"

#include "daemon/engine/lanes.h"
#include "daemon/engine/relayed.h"
#include "proto/base/clock.h"
#include "proto/network/flow.h"

#include <errno.h>

#include <linux/membarrier.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RETURNED_SHARE 8
#define COPY_CREDIT_AFTER MILLISECOND
/* How long the application has to take a request, before its service thread is woken for it. */
#define KICK_AFTER (30 * MICROSECOND)

struct inbound {
    uint64_t flow;
    struct list in_route;
    struct list
        watched; /* empty unless it waits for its ring, has new frames, owes credit or may need a kick */
    struct port *port;
    struct route *route;
    struct wire_open names;
    struct ring_end
        producer; /* has no ring until the port has one ready, while it is lent, and after it closes */
    struct relayed *relayed;
    bool has_new_frames;
    uint64_t returned;                /* the credit that the sender has */
    uint64_t copied;                  /* bytes that the sender may still hold staged */
    int64_t copy_due_at;              /* when their credit waits no longer */
    uint32_t last_copy, last_request; /* counts of frames */
    int64_t kick_at;                  /* or 0 */
};

static bool owes_for_copy(const struct inbound *in)
{
    return in->last_copy - (uint32_t)(in->returned >> 32) - 1 < RING_SLOTS;
}

static bool owes_credit(const struct inbound *in)
{
    return owes_for_copy(in) ||
           flow_marks_differ(&in->producer, in->returned, ring_mark(&in->producer), FLOW_OWED_SHARE);
}

static void stop_delivering(struct inbound *in)
{
    if (in->producer.ring)
        in->relayed->link = NULL;
    in->producer.ring = NULL;
    list_detach(&in->watched);
}

static void watch(struct inbound *in)
{
    if (list_is_empty(&in->watched))
        list_append(&in->route->link->rail->receiving, &in->watched);
}

/* The sender has gone on to this connection, so whatever wrote to the ring before must stop first. */
static bool is_still_written(const struct inbound *in)
{
    struct lane *lane = lane_find(in->port, in->names.source_rank);
    if (lane && lane->id == in->relayed->lane) {
        lane_revoke(lane);
        return true;
    }
    if (in->relayed->link == in->route->link) /* two rings have one name */
        route_fail_as_corrupt(in->route);
    else if (in->relayed->link)
        link_break(in->relayed->link, "the peer has left it for another");
    return in->relayed->link;
}

/* How far an earlier connection, daemon or lane had got is read from the ring itself. */
static bool take_ring_up(struct inbound *in)
{
    struct port *port = in->port;
    int error = in->names.capacity == port->capacity ? relayed_get(port, &in->names, &in->relayed) : -EINVAL;
    if (error == -EAGAIN || (error == 0 && is_still_written(in))) {
        watch(in);
        return false;
    }
    if (error < 0) {
        stop_delivering(in);
        if (error != -EDQUOT)
            port_blame(port, error == -ENOSPC ? "more endpoints send to it than it has rings"
                                              : "its rings are not of its job's size");
        return false;
    }
    in->relayed->link = in->route->link;
    in->returned =
        flow_take_up(&in->producer, port_ring(port, port->inbox, in->relayed->index), port->capacity);
    /* Any of those may be a copy whose sender waits for its credit. */
    in->last_copy = (uint32_t)in->producer.sequence;
    watch(in);
    return true;
}

/* A port that is not open yet answers when it is. */
static void answer_open(struct inbound *in)
{
    struct port *port = in->port;
    if (port->is_closed)
        stop_delivering(in);
    else if (!in->producer.ring && (!port->inbox || !take_ring_up(in)))
        return;
    struct wire_opened opened = {ring_mark(&in->producer), in->returned, port->is_closed};
    link_post(in->route->link, WIRE_OPENED, in->flow, &opened, sizeof(opened));
}

bool inbound_on_open(struct link *link, const struct wire_record *record)
{
    const struct wire_open *names = (const void *)(record + 1);
    if (record->length != sizeof(*names))
        return false;
    struct inbound *in = engine_find(&record->flow, &link->inbound, compare_numbers);
    struct route *route = in ? in->route : route_named_by(link, names->job.start, names->job.node);
    if (!route)
        return true;
    if (!in) {
        struct engine_job *job = route->job;
        /* Word of a guest may be behind its frames. */
        bool is_guest = names->source_rank - job->size < JOB_GUESTS_MAX;
        if ((!is_guest && job_node_of(job, names->source_rank) != route->node) ||
            job_node_of(job, names->target_rank) != job->layout->self) {
            route_fail_as_corrupt(route);
            return true;
        }
        in = engine_allocate(sizeof(*in));
        *in = (struct inbound){
            .flow = record->flow, .port = job_port(job, names->target_rank), .route = route, .names = *names};
        list_init(&in->watched);
        list_append(&route->inbound, &in->in_route);
        engine_index(in, &link->inbound, compare_numbers);
    }
    answer_open(in);
    return true;
}

bool inbound_on_frame(struct link *link, const struct wire_record *record)
{
    struct inbound *in = engine_find(&record->flow, &link->inbound, compare_numbers);
    if (!in || !in->producer.ring)
        return true;
    const struct frame *frame = flow_land(&in->producer, record);
    if (!frame) {
        route_fail_as_corrupt(in->route);
        stop_delivering(in);
        return true;
    }
    if (frame_is_copy(frame->kind)) {
        in->copy_due_at = owes_for_copy(in) ? in->copy_due_at : engine.now + COPY_CREDIT_AFTER;
        in->last_copy = (uint32_t)in->producer.sequence;
        in->copied += min_u64(frame->copy.length, FRAME_COPY_MAX);
    }
    if (frame_is_request(frame->kind)) {
        in->last_request = (uint32_t)in->producer.sequence;
        in->kick_at = in->kick_at ? in->kick_at : engine.now + KICK_AFTER;
    }
    in->has_new_frames = true;
    watch(in);
    return true;
}

static void announce_frames(struct inbound *in)
{
    in->has_new_frames = false;
    engine_has_served_rank = true;
    /* The fence that a rank which stops polling makes for other ranks does not reach the daemon. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!atomic_load(&in->producer.ring->polled)) {
        segment_ring_doorbell(in->port->inbox, in->relayed->index);
        port_wake(in->port);
    }
}

static void let_go(struct inbound *in)
{
    if (in->producer.ring && in->has_new_frames)
        announce_frames(in);
    if (in->producer.ring && in->kick_at)
        port_kick(in->port);
    in->kick_at = 0;
    stop_delivering(in);
}

bool inbound_on_lend(struct link *link, const struct wire_record *record)
{
    const uint64_t *id = (const void *)(record + 1);
    if (record->length != sizeof(*id))
        return false;
    struct inbound *in = engine_find(&record->flow, &link->inbound, compare_numbers);
    const struct lane *lane = in && in->producer.ring ? lane_find(in->port, in->names.source_rank) : NULL;
    struct wire_lent lent = {.is_refused = true};
    if (lane && lane->id == *id && lane->state != LANE_REVOKED) {
        lent = (struct wire_lent){ring_mark(&in->producer), in->returned, in->relayed->index, false};
        in->relayed->lane = lane->id;
        let_go(in);
    }
    link_post(link, WIRE_LENT, record->flow, &lent, sizeof(lent));
    return true;
}

static bool is_worth_a_message(const struct inbound *in, uint64_t consumed)
{
    if (owes_for_copy(in) && (in->copied > FRAME_STAGED_MAX / 2 || engine.now >= in->copy_due_at))
        return true;
    return flow_marks_differ(&in->producer, in->returned, ring_mark(&in->producer), FLOW_OWED_SHARE) &&
           (consumed == ring_mark(&in->producer) ||
            flow_marks_differ(&in->producer, in->returned, consumed, RETURNED_SHARE));
}

static bool return_credit(struct inbound *in, uint64_t consumed)
{
    struct link *link = in->route->link;
    bool is_due = consumed != in->returned && (link->message || is_worth_a_message(in, consumed));
    uint64_t *room = is_due ? link_append(link, WIRE_CREDIT, in->flow, sizeof(*room)) : NULL;
    if (room) {
        *room = in->returned = consumed;
        in->copied = 0;
        in->copy_due_at = engine.now + COPY_CREDIT_AFTER;
        ring_set_credit(&in->producer, consumed);
    }
    return room;
}

static int serve(struct inbound *in)
{
    if (!in->producer.ring) {
        if (!rail_must_wait(in->route->link->rail))
            answer_open(in);
        return in->producer.ring != NULL;
    }
    if (in->has_new_frames)
        announce_frames(in);
    if (!in->kick_at && !owes_credit(in)) {
        list_detach(&in->watched);
        return 0;
    }
    uint64_t consumed = atomic_load_explicit(&in->producer.ring->credit, memory_order_acquire);
    if (!ring_mark_is_between(consumed, in->returned, ring_mark(&in->producer))) {
        port_blame(in->port, "it has scribbled on a ring that comes from another node");
        stop_delivering(in);
        return 0;
    }
    if (flow_has_reached(consumed, in->last_request))
        in->kick_at = 0;
    if (in->kick_at && engine.now >= in->kick_at) {
        in->kick_at = 0;
        port_kick(in->port);
    }
    return owes_credit(in) && return_credit(in, consumed);
}

int inbound_serve(struct rail *rail)
{
    int work = 0;
    LIST_FOR_EACH (node, &rail->receiving)
        work += serve(CONTAINER_OF(node, struct inbound, watched));
    return work;
}

/* Returns whether it has newly asked a rank to wake it. */
static bool arm(struct rail *rail)
{
    bool needs_fence = false;
    LIST_FOR_EACH (node, &rail->receiving) {
        struct inbound *in = CONTAINER_OF(node, struct inbound, watched);
        in->kick_at = in->kick_at != 0;
        in->copy_due_at = 0;
        if (in->producer.ring && owes_credit(in) &&
            !atomic_exchange(&in->producer.ring->wants_credit, RING_WANTS_WAKING))
            needs_fence = true;
    }
    return needs_fence;
}

void inbound_arm(void)
{
    bool needs_fence = false;
    LIST_FOR_EACH (node, &engine.rails)
        needs_fence |= arm((struct rail *)node);
    /* A rank reads that word with no fence after it has returned credit. */
    if (needs_fence)
        syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0);
}

void inbound_port_changed(struct port *port)
{
    for (size_t i = 0; i < job_route_count(port->job); i++) {
        struct route *route = port->job->routes[i];
        if (!route)
            continue;
        LIST_FOR_EACH (entry, &route->inbound)
            if (CONTAINER_OF(entry, struct inbound, in_route)->port == port)
                answer_open(CONTAINER_OF(entry, struct inbound, in_route));
    }
}

void inbound_close_all(struct route *route)
{
    for (struct list *node; (node = list_pop(&route->inbound));) {
        struct inbound *in = CONTAINER_OF(node, struct inbound, in_route);
        let_go(in);
        tdelete(in, &route->link->inbound, compare_numbers);
        free(in);
    }
}
