#include "daemon/engine/route.h"

#include "daemon/engine/events.h"

#include <stdlib.h>
#include <string.h>

#define MEET_AGAIN_FIRST 0.01
#define MEET_AGAIN_LONGEST 0.08

struct note {
    struct list link;
    struct wire_note header;
    unsigned char bytes[];
};

static void post_meeting(const struct route *route, enum wire_type type)
{
    struct wire_meeting meeting = {job_on_wire(route->job), engine.life};
    link_post(route->link, type, 0, &meeting, sizeof(meeting));
}

static void meet_again(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct route *route = CONTAINER_OF(timer, struct route, meeting);
    post_meeting(route, WIRE_MEET);
    route->unmet_for += timer->repeat;
    timer->repeat = 2 * timer->repeat < MEET_AGAIN_LONGEST ? 2 * timer->repeat : MEET_AGAIN_LONGEST;
    ev_timer_again(loop, timer);
}

void route_on_link_up(struct route *route)
{
    post_meeting(route, WIRE_MEET);
    route->meeting.repeat = MEET_AGAIN_FIRST;
    ev_timer_again(engine.loop, &route->meeting);
}

void route_on_link_down(struct route *route)
{
    route->is_met = false;
    ev_timer_stop(engine.loop, &route->meeting);
}

struct route *route_get(struct engine_job *job, uint32_t node, unsigned slot)
{
    struct route **place = &job->routes[node * FABRIC_SLOTS_MAX + slot];
    if (*place)
        return *place;
    struct route *route = *place = engine_allocate(sizeof(*route));
    *route = (struct route){
        .job = job, .node = node, .link = link_get(job->fabric, &job->layout->nodes[node], slot)};
    list_init(&route->lanes);
    list_init(&route->outbound);
    list_init(&route->inbound);
    list_init(&route->notes);
    ev_init(&route->meeting, meet_again);
    list_append(&route->link->routes, &route->in_link);
    if (route->link->state == LINK_UP)
        route_on_link_up(route);
    return route;
}

struct route *route_between(struct engine_job *job, uint32_t node, uint32_t rank, uint32_t other_rank)
{
    bool has_rails = job->layout->nodes[node].card.wire_newest >= NODE_WIRE_WITH_RAILS;
    return route_get(job, node,
                     has_rails ? (unsigned)min_u64(rank, other_rank) % job->fabric->slot_count : 0);
}

struct route *route_named_by(struct link *link, uint64_t start, uint32_t node)
{
    LIST_FOR_EACH (entry, &link->fabric->jobs) {
        struct engine_job *job = (struct engine_job *)entry;
        if (job->start == start && node < job->layout->node_count &&
            job->layout->nodes[node].card.id == link->peer.card.id)
            return route_get(job, node, link->slot);
    }
    return NULL;
}

struct link *jobs_link_to(struct fabric *fabric, uint64_t id, unsigned slot)
{
    LIST_FOR_EACH (entry, &fabric->jobs) {
        struct engine_job *job = (struct engine_job *)entry;
        for (uint32_t node = 0; node < job->layout->node_count; node++)
            if (job->layout->nodes[node].card.id == id && node != job->layout->self)
                return route_get(job, node, slot)->link;
    }
    return NULL;
}

static void forget_notes(struct route *route)
{
    for (struct list *node; (node = list_pop(&route->notes));)
        free(node);
    route->notes_sent = route->notes_received = 0;
}

void route_close(struct route *route)
{
    route_on_link_down(route);
    forget_notes(route);
    list_remove(&route->in_link);
    link_close_if_unused(route->link);
    free(route);
}

static size_t wire_length(const struct wire_note *header)
{
    return sizeof(*header) + round_up(header->length, DRIVER_MESSAGE_UNIT);
}

static void post(struct route *route, const struct note *note)
{
    if (route->is_met)
        link_post(route->link, WIRE_NOTE, 0, &note->header, wire_length(&note->header));
}

bool route_on_meeting(struct link *link, const struct wire_record *record, struct route **met)
{
    const struct wire_meeting *meeting = (const void *)(record + 1);
    if (record->length != sizeof(*meeting))
        return false;
    struct route *route = route_named_by(link, meeting->job.start, meeting->job.node);
    if (route && record->type == WIRE_MEET)
        post_meeting(route, WIRE_MET);
    if (!route || route->is_met)
        return true;
    /* The new daemon asks for whatever still matters. */
    if (route->peer_life != 0 && route->peer_life != meeting->life)
        forget_notes(route);
    route->peer_life = meeting->life;
    route->is_met = true;
    route->unmet_for = 0;
    ev_timer_stop(engine.loop, &route->meeting);
    LIST_FOR_EACH (node, &route->notes)
        post(route, (struct note *)node);
    *met = route;
    return true;
}

void route_send_note(struct route *route, const void *bytes, size_t length)
{
    struct note *note = engine_allocate(sizeof(*note) + round_up(length, DRIVER_MESSAGE_UNIT));
    note->header = (struct wire_note){job_on_wire(route->job), ++route->notes_sent, (uint32_t)length};
    memcpy(note->bytes, bytes, length);
    list_append(&route->notes, &note->link);
    post(route, note);
}

bool route_on_note(struct link *link, const struct wire_record *record)
{
    const struct wire_note *header = (const void *)(record + 1);
    if (record->length < sizeof(*header) || record->length != wire_length(header))
        return false;
    struct route *route = route_named_by(link, header->job.start, header->job.node);
    if (route && record->type == WIRE_NOTE) {
        if (header->number == route->notes_received + 1) {
            route->notes_received++;
            engine_report(EVENT_NOTE, route->job->context, route->node, header + 1, header->length);
        }
        struct wire_note taken = {job_on_wire(route->job), route->notes_received, 0};
        link_post(link, WIRE_NOTE_TAKEN, 0, &taken, sizeof(taken));
    } else if (route) {
        while (!list_is_empty(&route->notes) &&
               (int32_t)(((struct note *)route->notes.next)->header.number - header->number) <= 0)
            free(list_pop(&route->notes));
    }
    return true;
}

void route_fail_as_corrupt(struct route *route)
{
    const struct layout *layout = route->job->layout;
    struct reason why;
    fail(&why, 0, "a queue between nodes %s and %s is corrupt; a rank has overwritten shared memory",
         layout->nodes[layout->self].name, layout->nodes[route->node].name);
    job_fail(route->job, why.text);
}

/* The tree finds a lost node, but a job under another launcher has none. A lane has no heartbeat of its own.
 */
bool route_is_watched(const struct route *route)
{
    uint32_t self = route->job->layout->self;
    return tree_parent(self) == route->node || tree_parent(route->node) == self ||
           route->job->flags & JOB_FOREIGN || !list_is_empty(&route->lanes);
}

double route_check_silence(struct route *route)
{
    const struct layout *layout = route->job->layout;
    const struct link *link = route->link;
    double timeout = layout->timeout_ms / 1e3;
    if (link->silence >= timeout || route->unmet_for >= timeout) {
        struct reason why;
        fail(&why, 0, "node %s is lost: node %s has heard nothing from it for %g s (%s)",
             layout->nodes[route->node].name, layout->nodes[layout->self].name, timeout,
             link->silence < timeout ? "its daemon does not know the job"
             : link->trouble.text[0] ? link->trouble.text
                                     : "no answer");
        job_lose_node(route->job, route->node, why.text);
    }
    return timeout;
}
