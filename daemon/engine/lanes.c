#include "daemon/engine/lanes.h"

#include "daemon/engine/events.h"
#include "daemon/engine/handshake.h"
#include "daemon/engine/outbound.h"
#include "daemon/log.h"

#include <errno.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>

#define MEETING_SECONDS 30.0
#define SERVED_SECONDS 0.05 /* a lane that is up for less has not been worth its making */

static uint64_t node_lane_count;

struct lane *lane_find(struct port *port, uint32_t peer)
{
    return engine_find(&(uint64_t){peer}, &port->lanes, compare_numbers);
}

static uint32_t most_for(const struct port *port)
{
    return engine.is_draining ? 0 : (uint32_t)min_u64(port->lanes_max, (uint64_t)engine.limits.rank_lanes);
}

/* A rank cannot load libfabric's providers for itself: they keep what they know of a host for good. */
static bool may_have(const struct route *route, struct port *port, uint32_t peer)
{
    const struct link *link = route->link;
    return route->is_met && link->version >= NODE_WIRE_WITH_RAILS && link->rail->kind != DRIVER_LIBFABRIC &&
           port->lane_count < most_for(port) && port->job->account->lanes < engine.limits.user_lanes &&
           node_lane_count < engine.limits.node_lanes && !lane_find(port, peer);
}

struct wire_lane lane_on_wire(const struct lane *lane)
{
    return (struct wire_lane){job_on_wire(lane->port->job), lane->id, lane->port->rank, (uint32_t)lane->peer,
                              .slot = lane->route->link->slot};
}

static void post(const struct lane *lane, enum wire_type type)
{
    struct wire_lane terms = lane_on_wire(lane);
    link_post(lane->route->link, type, 0, &terms, sizeof(terms));
}

static void address(const struct lane *lane, enum control_type type, struct control_message *message)
{
    control_init(message, type);
    message->rank = (uint32_t)lane->peer;
    message->lane.id = lane->id;
}

static void tell(const struct lane *lane, const struct control_message *message)
{
    engine_tell_rank(lane->port->job->context, lane->port->rank, message);
}

/* Ending */

static void forget(struct lane *lane)
{
    handshake_abandon(lane->handshake);
    ev_timer_stop(engine.loop, &lane->patience);
    list_remove(&lane->in_route);
    tdelete(lane, &lane->port->lanes, compare_numbers);
    lane->port->lane_count--;
    lane->port->job->account->lanes--;
    node_lane_count--;
    free(lane);
}

static void end(struct lane *lane, bool has_failed)
{
    struct port *port = lane->port;
    uint32_t peer = (uint32_t)lane->peer;
    bool has_served = !has_failed && lane->up_at > 0 && ev_now(engine.loop) - lane->up_at >= SERVED_SECONDS;
    post(lane, WIRE_LANE_CLOSED);
    forget(lane);
    outbound_on_lane_closed(port, peer, has_served);
}

void lane_revoke(struct lane *lane)
{
    struct control_message message;
    address(lane, CONTROL_LANE_REVOKE, &message);
    if (lane->state == LANE_CALLING) {
        forget(lane);
    } else if (lane->state != LANE_REVOKED) {
        lane->state = LANE_REVOKED;
        tell(lane, &message);
    }
}

void lanes_revoke_on(struct route *route)
{
    LIST_FOR_EACH (node, &route->lanes)
        lane_revoke(CONTAINER_OF(node, struct lane, in_route));
}

void lanes_forget_on(struct route *route)
{
    LIST_FOR_EACH (node, &route->lanes)
        forget(CONTAINER_OF(node, struct lane, in_route));
}

static void visit_lanes_of(struct port *port, void (*visit)(struct lane *lane))
{
    for (size_t i = 0; i < job_route_count(port->job) && port->lane_count > 0; i++) {
        if (!port->job->routes[i])
            continue;
        LIST_FOR_EACH (node, &port->job->routes[i]->lanes)
            if (CONTAINER_OF(node, struct lane, in_route)->port == port)
                visit(CONTAINER_OF(node, struct lane, in_route));
    }
}

void lanes_revoke_of(struct port *port)
{
    port->lanes_max = 0;
    visit_lanes_of(port, lane_revoke);
}

static void end_for_the_dead(struct lane *lane)
{
    end(lane, false);
}

void lanes_end_of(struct port *port)
{
    port->lanes_max = 0;
    visit_lanes_of(port, end_for_the_dead);
}

void lanes_review(void)
{
    LIST_FOR_EACH (node, &engine.ports) {
        struct port *port = (struct port *)node;
        if (port->lane_count > most_for(port) || port->job->account->lanes > engine.limits.user_lanes ||
            node_lane_count > engine.limits.node_lanes)
            visit_lanes_of(port, lane_revoke);
    }
}

/* Granting */

static void on_patience_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)events;
    lane_revoke(CONTAINER_OF(timer, struct lane, patience));
}

static struct lane *make(struct route *route, struct port *port, uint32_t peer, uint64_t id)
{
    struct lane *lane = engine_allocate(sizeof(*lane));
    *lane = (struct lane){peer, id, port, route, .state = LANE_CALLING};
    list_append(&route->lanes, &lane->in_route);
    engine_index(lane, &port->lanes, compare_numbers);
    ev_timer_init(&lane->patience, on_patience_over, MEETING_SECONDS, 0);
    ev_timer_start(engine.loop, &lane->patience);
    port->lane_count++;
    port->job->account->lanes++;
    node_lane_count++;
    return lane;
}

void lanes_want(struct route *route, struct port *port, uint32_t peer)
{
    if (!may_have(route, port, peer))
        return;
    if (port->rank > peer) {
        post(&(struct lane){peer, .port = port, route}, WIRE_LANE_WANTED);
        return;
    }
    uint64_t id;
    randombytes_buf(&id, sizeof(id));
    handshake_call_for_lane(make(route, port, peer, id | 1), &route->job->layout->nodes[route->node].card,
                            route->lane_calls);
}

void lane_on_call_failed(struct lane *lane, bool was_answered)
{
    lane->route->lane_calls += !was_answered;
    end(lane, true);
}

/* NULL unless the two ranks are on the route's two nodes. */
static struct port *port_named_by(const struct route *route, const struct wire_lane *terms)
{
    struct engine_job *job = route ? route->job : NULL;
    return job && job_node_of(job, terms->source_rank) == route->node &&
                   job_node_of(job, terms->target_rank) == job->layout->self
               ? job->ports[terms->target_rank]
               : NULL;
}

struct lane *lane_accept(struct fabric *fabric, uint64_t daemon, const struct wire_lane *terms)
{
    struct link *link = terms->slot < FABRIC_SLOTS_MAX ? jobs_link_to(fabric, daemon, terms->slot) : NULL;
    struct route *route = link ? route_named_by(link, terms->job.start, terms->job.node) : NULL;
    struct port *port = port_named_by(route, terms);
    return port && terms->id != 0 && may_have(route, port, terms->source_rank)
               ? make(route, port, terms->source_rank, terms->id)
               : NULL;
}

void lane_on_socket(struct lane *lane, int socket)
{
    const struct rail *rail = lane->route->link->rail;
    const struct driver_settings *settings = &rail->settings;
    struct control_message message;
    address(lane, CONTROL_LANE_GRANT, &message);
    message.lane = (struct control_lane){lane->id,
                                         most_for(lane->port),
                                         rail->kind,
                                         settings->port,
                                         settings->gid_index,
                                         settings->partition_key,
                                         settings->service_level,
                                         settings->traffic_class,
                                         .numa_node = settings->numa_node};
    copy_text(message.text, sizeof(message.text), rail->port.device);
    control_add_fd(&message, socket);
    lane->state = LANE_GRANTED;
    tell(lane, &message);
}

void lane_lend(const struct lane *lane, const struct lent_ring *ring)
{
    struct control_message message;
    address(lane, CONTROL_LANE_RING, &message);
    message.lane.ring = *ring;
    tell(lane, &message);
}

/* News */

bool lanes_on_record(struct link *link, const struct wire_record *record)
{
    const struct wire_lane *terms = (const void *)(record + 1);
    if (record->length != sizeof(*terms))
        return false;
    struct route *route = route_named_by(link, terms->job.start, terms->job.node);
    struct port *port = port_named_by(route, terms);
    struct lane *lane = port ? lane_find(port, terms->source_rank) : NULL;
    if (port && record->type == WIRE_LANE_WANTED && port->rank < terms->source_rank)
        lanes_want(route, port, terms->source_rank);
    else if (lane && lane->id == terms->id && record->type == WIRE_LANE_NUDGE)
        port_kick(port);
    else if (lane && lane->id == terms->id && record->type == WIRE_LANE_CLOSED)
        lane_revoke(lane);
    return true;
}

/* A rank may send any number, so they get no place in the link's backlog. It nudges again if need be. */
static void nudge(const struct lane *lane)
{
    struct wire_lane *room = link_append(lane->route->link, WIRE_LANE_NUDGE, 0, sizeof(*room));
    if (room)
        *room = lane_on_wire(lane);
}

static void on_closed(struct lane *lane, const struct control_message *message)
{
    if (message->error == -ENODEV) {
        char cause[REASON_MAX];
        escape_text(cause, sizeof(cause), message->text);
        if (lane->port->lanes_max > 0)
            log_line(LOG_NOTICE, "pid %d of user %lu does without lanes: %s", lane->port->pid,
                     lane->port->job->account->uid, cause);
        lane->port->lanes_max = 0;
    }
    end(lane, message->error < 0);
}

void lanes_on_message(struct port *port, const struct control_message *message)
{
    struct lane *lane = lane_find(port, message->rank);
    if (!lane || lane->id != message->lane.id || lane->state == LANE_CALLING)
        return;
    if (message->type == CONTROL_LANE_CLOSED) {
        on_closed(lane, message);
    } else if (message->type == CONTROL_LANE_NUDGE) {
        nudge(lane);
    } else if (lane->state == LANE_GRANTED) {
        lane->state = LANE_UP;
        lane->up_at = ev_now(engine.loop);
        ev_timer_stop(engine.loop, &lane->patience);
        outbound_on_lane_up(port, message->rank);
    }
}
