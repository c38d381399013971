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
    struct list waiting; /* empty unless all of the port's rings are taken */
    struct port *port;
    struct route *route;
    struct wire_open names;
    struct ring_end
        producer; /* has no ring until the port has one ready, while it is lent, and after it closes */
    struct relayed *relayed;
    bool has_new_frames;
    bool is_wanted_back; /* by its sender, from a rank that can give it up only by consuming all */
    uint64_t returned;   /* the credit that the sender has */
    uint64_t copied;     /* bytes that the sender may still hold staged */
    int64_t copy_due_at; /* when their credit waits no longer */
    uint32_t last_copy, last_request; /* counts of frames */
    int64_t kick_at;                  /* or 0 */
};

/* Opening one flow may close another, so these are served between passes, and never in a walk. */
static struct list opening = {&opening, &opening};
static struct list starved_ports = {&starved_ports, &starved_ports};

static bool owes_for_copy(const struct inbound *in)
{
    return in->last_copy - (uint32_t)(in->returned >> 32) - 1 < RING_SLOTS;
}

static bool owes_credit(const struct inbound *in)
{
    return in->is_wanted_back || owes_for_copy(in) ||
           flow_marks_differ(&in->producer, in->returned, ring_mark(&in->producer), FLOW_OWED_SHARE);
}

static void stop_delivering(struct inbound *in)
{
    if (in->relayed)
        in->relayed->flow = NULL;
    in->relayed = NULL;
    in->producer.ring = NULL;
    list_detach(&in->watched);
}

static void watch(struct inbound *in)
{
    if (list_is_empty(&in->watched))
        list_append(&in->route->link->rail->receiving, &in->watched);
}

/* For one that has no ring to write to yet. */
static void try_again(struct inbound *in)
{
    if (list_is_empty(&in->watched))
        list_append(&opening, &in->watched);
}

static void announce_frames(struct inbound *in)
{
    in->has_new_frames = false;
    in->relayed->used_at = engine.now;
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

static void close_flow(struct inbound *in)
{
    let_go(in);
    list_remove(&in->waiting);
    list_remove(&in->in_route);
    tdelete(in, &in->route->link->inbound, compare_numbers);
    free(in);
}

/* The rank will take all that is in the ring, so that is as good as consumed. */
static void vacate(struct port *port, struct relayed *relayed)
{
    struct inbound *in = relayed->flow;
    relayed_vacate(port, relayed);
    if (in && in->producer.ring)
        link_post(in->route->link, WIRE_VACATED, in->flow, &(uint64_t){ring_mark(&in->producer)},
                  sizeof(uint64_t));
    if (in)
        close_flow(in);
}

/* Takes the ring that has been idle for longest. A flow keeps its own until it has got on, so that every turn
 * is of use. */
static bool vacate_one(struct port *port)
{
    struct relayed *oldest = NULL;
    LIST_FOR_EACH (node, &port->rings_in) {
        struct relayed *relayed = CONTAINER_OF(node, struct relayed, in_port);
        const struct inbound *in = relayed->flow;
        if ((in ? !in->producer.ring || ring_mark(&in->producer) == in->names.credit
                : relayed_is_lent(port, relayed) || !relayed_is_settled(port, relayed)))
            continue;
        oldest = !oldest || relayed->used_at < oldest->used_at ? relayed : oldest;
    }
    if (oldest)
        vacate(port, oldest);
    return oldest;
}

/* The sender has gone on to this connection or this flow, so whatever wrote to the ring before must stop
 * first. */
static bool is_still_written(const struct inbound *in, const struct relayed *relayed)
{
    struct inbound *other = relayed->flow == in ? NULL : relayed->flow;
    if (relayed_is_lent(in->port, relayed)) {
        lane_revoke(lane_find(in->port, in->names.source_rank));
        return true;
    }
    if (other && other->route->link != in->route->link) {
        link_break(other->route->link, "the peer has left it for another");
    } else if (other && in->port->job->flags & JOB_RECYCLES && other->flow < in->flow) {
        close_flow(other);
        return false;
    } else if (other) { /* two rings have one name */
        route_fail_as_corrupt(in->route);
    }
    return other;
}

/* Flows get rings in the order in which they have asked. */
static int find_ring(struct inbound *in, struct relayed **relayed)
{
    struct port *port = in->port;
    int error = 0;
    if (!(*relayed = relayed_find(port, &in->names))) {
        bool is_next = list_is_empty(&port->waiting) || port->waiting.next == &in->waiting;
        error = is_next ? relayed_add(port, &in->names, relayed) : -EAGAIN;
        if (error == -EAGAIN && is_next && vacate_one(port))
            error = relayed_add(port, &in->names, relayed);
    }
    if (error != -EAGAIN)
        list_detach(&in->waiting);
    else if (list_is_empty(&in->waiting))
        list_append(&port->waiting, &in->waiting);
    if (error == -EAGAIN && list_is_empty(&port->starved))
        list_append(&starved_ports, &port->starved);
    return error;
}

/* How far an earlier connection, daemon or lane had got is read from the ring itself. */
static bool take_ring_up(struct inbound *in)
{
    struct port *port = in->port;
    struct relayed *relayed = in->relayed;
    int error = in->names.capacity != port->capacity ? -EINVAL : relayed ? 0 : find_ring(in, &relayed);
    if (error < 0) {
        stop_delivering(in);
        if (error == -ENOSPC || error == -EINVAL)
            port_blame(port, error == -ENOSPC ? "more endpoints send to it than it has rings"
                                              : "its rings are not of its job's size");
        return false;
    }
    try_again(in);
    if (is_still_written(in, relayed))
        return false;
    in->relayed = relayed;
    relayed->flow = in;
    if (!relayed_make_ready(port, relayed, &in->names))
        return false;
    in->returned = flow_take_up(&in->producer, port_ring(port, port->inbox, relayed->index), port->capacity);
    /* Any of those may be a copy whose sender waits for its credit. */
    in->last_copy = (uint32_t)in->producer.sequence;
    list_detach(&in->watched);
    watch(in);
    return true;
}

/* A port that is not open yet answers when it is. */
static void answer_open(struct inbound *in)
{
    struct port *port = in->port;
    if (port->is_closed) {
        stop_delivering(in);
        list_detach(&in->waiting);
    } else if (!in->producer.ring && (!port->inbox || !take_ring_up(in))) {
        return;
    }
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
        list_init(&in->waiting);
        list_append(&route->inbound, &in->in_route);
        engine_index(in, &link->inbound, compare_numbers);
    }
    in->names.credit = names->credit;
    answer_open(in);
    return true;
}

bool inbound_on_vacate(struct link *link, const struct wire_record *record)
{
    struct inbound *in = engine_find(&record->flow, &link->inbound, compare_numbers);
    if (in && in->producer.ring && relayed_may_be_vacated(in->port))
        vacate(in->port, in->relayed);
    else if (in && in->producer.ring)
        in->is_wanted_back = true, watch(in);
    return record->length == 0;
}

int inbound_serve_waiting(void)
{
    int work = 0;
    struct list due = {&due, &due};
    for (struct list *node; (node = list_pop(&opening));)
        list_append(&due, node);
    while (!list_is_empty(&due)) {
        struct inbound *in = CONTAINER_OF(due.next, struct inbound, watched);
        list_detach(&in->watched);
        answer_open(in);
        work += in->producer.ring != NULL;
    }
    LIST_FOR_EACH (node, &starved_ports) {
        struct port *port = CONTAINER_OF(node, struct port, starved);
        for (struct list *first; (first = port->waiting.next) != &port->waiting; work++) {
            answer_open(CONTAINER_OF(first, struct inbound, waiting));
            if (port->waiting.next == first)
                break;
        }
        if (list_is_empty(&port->waiting))
            list_detach(node);
    }
    return work;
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
    if (in->is_wanted_back && consumed == ring_mark(&in->producer) &&
        !rail_must_wait(in->route->link->rail)) {
        in->is_wanted_back = false;
        link_post(in->route->link, WIRE_VACATED, in->flow, &consumed, sizeof(consumed));
        in->returned = consumed;
        ring_set_credit(&in->producer, consumed);
        return 1;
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
        if (owes_credit(in) && !atomic_exchange(&in->producer.ring->wants_credit, RING_WANTS_WAKING))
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
        LIST_FOR_EACH (entry, &route->inbound) {
            struct inbound *in = CONTAINER_OF(entry, struct inbound, in_route);
            if (in->port == port)
                (port->is_closed ? answer_open : try_again)(in);
        }
    }
}

void inbound_close_all(struct route *route)
{
    LIST_FOR_EACH (node, &route->inbound)
        close_flow(CONTAINER_OF(node, struct inbound, in_route));
}
