/* Routes, and the notes that travel on them. */
#include "daemon/engine/inbound.h"
#include "daemon/engine/outbound.h"

#include <stdlib.h>
#include <string.h>

struct note {
    struct list link;
    struct wire_note header;
    unsigned char bytes[];
};

struct route *route_get(struct engine_job *job, uint32_t node)
{
    if (job->routes[node])
        return job->routes[node];
    struct route *route = engine_allocate(sizeof(*route));
    *route =
        (struct route){.job = job, .node = node, .link = link_get(job->fabric, &job->layout->nodes[node])};
    list_init(&route->outbound);
    list_init(&route->inbound);
    list_init(&route->notes);
    list_append(&route->link->routes, &route->in_link);
    job->routes[node] = route;
    return route;
}

struct route *route_named_by(struct link *link, uint64_t start, uint32_t node)
{
    LIST_FOR_EACH (entry, &link->fabric->jobs) {
        struct engine_job *job = (struct engine_job *)entry;
        const struct layout *layout = job->layout;
        if (layout->start == start && node < layout->node_count &&
            layout->nodes[node].card.id == link->peer.card.id)
            return route_get(job, node);
    }
    return NULL;
}

struct link *jobs_link_to(struct fabric *fabric, uint64_t id)
{
    LIST_FOR_EACH (entry, &fabric->jobs) {
        struct engine_job *job = (struct engine_job *)entry;
        for (uint32_t node = 0; node < job->layout->node_count; node++)
            if (job->layout->nodes[node].card.id == id && node != job->layout->self)
                return route_get(job, node)->link;
    }
    return NULL;
}

void route_close(struct route *route)
{
    outbound_close_all(route);
    inbound_close_all(route);
    for (struct list *node; (node = list_pop(&route->notes));)
        free(node);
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
    link_post(route->link, WIRE_NOTE, 0, &note->header, wire_length(&note->header));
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

void route_resume(struct route *route)
{
    LIST_FOR_EACH (node, &route->notes)
        post(route, (struct note *)node);
    outbound_resume(route);
}

double route_check_silence(struct route *route)
{
    const struct layout *layout = route->job->layout;
    const struct link *link = route->link;
    double timeout = layout->timeout_ms / 1e3;
    if (link->silence >= timeout) {
        struct reason why;
        fail(&why, 0, "node %s is lost: node %s has heard nothing from it for %g s (%s)",
             layout->nodes[route->node].name, layout->nodes[layout->self].name, timeout,
             link->trouble.text[0] ? link->trouble.text : "no answer");
        job_fail(route->job, why.text);
    }
    return timeout;
}
