#include "daemon/engine/job.h"

#include "daemon/engine/events.h"
#include "proto/base/clock.h"

#include <string.h>
#include <sys/socket.h>

uint32_t job_node_of(const struct engine_job *job, uint32_t rank)
{
    return rank < job->size                    ? layout_node_of(job->layout, rank)
           : rank - job->size < JOB_GUESTS_MAX ? job->guest_nodes[rank - job->size]
                                               : NO_NODE;
}

void job_lose_node(struct engine_job *job, uint32_t node, const char *text)
{
    if (!atomic_exchange(&job->has_failed, true))
        engine_report(EVENT_FAILED, job->context, node, text, strlen(text));
}

void job_fail(struct engine_job *job, const char *text)
{
    job_lose_node(job, NO_NODE, text);
}

struct port *job_port(struct engine_job *job, uint32_t rank)
{
    if (!job->ports[rank]) {
        struct port *port = job->ports[rank] = engine_allocate(sizeof(*port));
        port->job = job;
        port->rank = rank;
        list_init(&port->link);
        list_init(&port->areas);
        list_init(&port->rings_in);
        list_init(&port->waiting);
        list_init(&port->starved);
    }
    return job->ports[rank];
}

void port_kick(struct port *port)
{
    if (port->inbox && !atomic_exchange(&port->inbox->service_kicked, 1))
        send(port->bell.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void port_wake(struct port *port)
{
    if (port->inbox && (segment_wake(port->inbox) & SLEEP_FD))
        port_kick(port);
}

void port_blame(struct port *port, const char *text)
{
    engine_report(EVENT_RANK_MISBEHAVED, port->job->context, port->rank, text, strlen(text));
}

int job_charge(struct engine_job *job, uint64_t bytes, struct reason *why)
{
    return account_charge(job->account, bytes, clock_now() < job->is_unlimited_until, why);
}

bool port_charge(struct port *port, struct port_memory *memory, uint64_t bytes)
{
    struct reason why;
    bool is_allowed = job_charge(port->job, bytes, &why) == 0;
    if (is_allowed)
        memory->bytes += bytes;
    else
        port_blame(port, why.text);
    return is_allowed;
}
