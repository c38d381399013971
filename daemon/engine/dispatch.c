#include "daemon/engine/dispatch.h"

#include "daemon/engine/handshake.h"
#include "daemon/engine/inbound.h"
#include "daemon/engine/lanes.h"
#include "daemon/engine/outbound.h"
#include "daemon/engine/remote_keys.h"

static bool on_meeting(struct link *link, const struct wire_record *record)
{
    struct route *met = NULL;
    bool is_whole = route_on_meeting(link, record, &met);
    if (met)
        outbound_resume(met);
    return is_whole;
}

static bool on_record(struct link *link, const struct wire_record *record)
{
    switch (record->type) {
    case WIRE_BEAT:
        return true;
    case WIRE_FRAME:
        return inbound_on_frame(link, record);
    case WIRE_MEET:
    case WIRE_MET:
        return on_meeting(link, record);
    case WIRE_OPEN:
        return inbound_on_open(link, record);
    case WIRE_VACATE:
        return inbound_on_vacate(link, record);
    case WIRE_LEND:
        return inbound_on_lend(link, record);
    case WIRE_LANE_WANTED:
    case WIRE_LANE_NUDGE:
    case WIRE_LANE_CLOSED:
        return lanes_on_record(link, record);
    case WIRE_LENT:
        return outbound_on_lent(link, record);
    case WIRE_OPENED:
    case WIRE_CREDIT:
    case WIRE_VACATED:
        return outbound_on_answer(link, record);
    case WIRE_NOTE:
    case WIRE_NOTE_TAKEN:
        return route_on_note(link, record);
    default:
        return remote_key_on_record(link, record);
    }
}

static void on_up(struct link *link)
{
    LIST_FOR_EACH (node, &link->routes)
        route_on_link_up(CONTAINER_OF(node, struct route, in_link));
}

static void on_down(struct link *link)
{
    handshake_abandon(link->handshake);
    LIST_FOR_EACH (node, &link->routes) {
        struct route *route = CONTAINER_OF(node, struct route, in_link);
        route_on_link_down(route);
        outbound_suspend(route);
        inbound_close_all(route);
        lanes_revoke_on(route);
    }
    remote_keys_drop_all(link);
}

static void dial(struct link *link)
{
    /* Each job's word on the peer's addresses gets its turn, so that one with a wrong card keeps no other
     * out. */
    struct route *route = CONTAINER_OF(list_pop(&link->routes), struct route, in_link);
    list_append(&link->routes, &route->in_link);
    route->calls -= link->was_answered && route->calls > 0;
    link->was_answered = false;
    handshake_call(link, &route->job->layout->nodes[route->node].card, route->calls++);
}

static double check_silence(struct link *link)
{
    double timeout = NODE_TIMEOUT_MAX_MS;
    LIST_FOR_EACH (node, &link->routes) {
        double own = route_check_silence(CONTAINER_OF(node, struct route, in_link));
        timeout = own < timeout ? own : timeout;
    }
    return timeout;
}

static bool is_watched(struct link *link)
{
    LIST_FOR_EACH (node, &link->routes)
        if (route_is_watched(CONTAINER_OF(node, struct route, in_link)))
            return true;
    return false;
}

const struct link_handlers dispatch_link_handlers = {on_record, on_up,         on_down,
                                                     dial,      check_silence, is_watched};
const struct driver_events dispatch_driver_events = {link_on_message, outbound_on_access, link_on_broken};

void dispatch_close_route(struct route *route)
{
    lanes_forget_on(route);
    inbound_close_all(route);
    outbound_close_all(route);
    route_close(route);
}
