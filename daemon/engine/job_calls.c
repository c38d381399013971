/* The control thread's calls that concern a job. */
#include "daemon/engine/addresses.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/events.h"
#include "daemon/engine/inbound.h"
#include "daemon/engine/lanes.h"
#include "daemon/engine/listeners.h"
#include "daemon/engine/memory.h"
#include "daemon/engine/outbound.h"
#include "daemon/engine/pace.h"
#include "daemon/engine/relayed.h"
#include "daemon/engine/thread.h"
#include "daemon/log.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BELL_READS_MAX 16
#define RETURN_PATIENCE (60 * SECOND)

static struct counters node_counters(const struct fabric *fabric)
{
    struct driver_counters work = fabric_counters(fabric);
    return (struct counters){{[COUNTER_WORK_REQUESTS] = work.work_requests,
                              [COUNTER_DOORBELLS] = work.doorbells,
                              [COUNTER_LINK_RESETS] = fabric->link_resets}};
}

/* A card is a user's word, so a new job's must be one that this daemon could have given. */
static bool is_allowed(const struct node_address *address)
{
    const struct engine_settings *settings = engine.settings;
    bool is_ours = false;
    for (unsigned i = 0; i < engine.card.address_count; i++)
        is_ours |= IN6_ARE_ADDR_EQUAL(&engine.card.addresses[i].ip, &address->ip);
    return is_ours && (settings->first_port == 0 ||
                       (address->port >= settings->first_port && address->port <= settings->last_port));
}

static void listen_for(struct engine_job *job, bool is_returning)
{
    const struct node_card *card = &job->layout->nodes[job->layout->self].card;
    for (unsigned i = 0; i < card->address_count; i++) {
        struct reason why = {""};
        if ((is_returning || is_allowed(&card->addresses[i])) &&
            listeners_hold(&card->addresses[i], &why) == 0)
            job->listening |= 1U << i;
        else if (why.text[0] != '\0') /* it can still call out */
            log_line(LOG_WARNING, "a job's other nodes may not reach this one: %s", why.text);
    }
}

static int open_job(const struct engine_job_terms *terms, struct engine_job **result, struct reason *why)
{
    const struct layout *layout = terms->layout;
    /* Under the daemons' own key, users share a fabric, and none must be able to name another's job. */
    uint64_t start =
        engine_digest((uint64_t[]){layout->start, layout->has_key ? 0 : terms->uid}, 2 * sizeof(uint64_t));
    struct fabric *fabric;
    int error = engine.card.address_count > 0 ? 0 : addresses_find(why);
    if (error < 0 || (error = fabric_get(layout->driver, layout->has_key ? layout->key : engine.settings->key,
                                         &dispatch_driver_events, &fabric, why)) < 0)
        return error;
    LIST_FOR_EACH (node, &fabric->jobs)
        if (((struct engine_job *)node)->start == start)
            return fail(why, -EEXIST, "this start of the job is known already");
    const struct layout_node *last = &layout->nodes[layout->node_count - 1];
    struct engine_job *job = engine_allocate(sizeof(*job));
    job->fabric = fabric;
    job->layout = layout;
    job->start = start;
    job->context = terms->context;
    job->account = account_of(terms->uid);
    job->is_unlimited_until = terms->is_returning ? clock_now() + RETURN_PATIENCE : 0;
    job->flags = terms->flags;
    job->size = last->first_rank + last->rank_count;
    job->ports = engine_allocate((job->size + JOB_GUESTS_MAX) * sizeof(void *));
    job->routes = engine_allocate(job_route_count(job) * sizeof(void *));
    job->at_start = node_counters(fabric);
    memset(job->guest_nodes, 0xff, sizeof(job->guest_nodes));
    list_append(&fabric->jobs, &job->in_fabric);
    listen_for(job, terms->is_returning);
    *result = job;
    return 0;
}

int engine_job_open(const struct engine_job_terms *terms, struct engine_job **job, struct reason *why)
{
    const struct node_card *card = &terms->layout->nodes[terms->layout->self].card;
    if (card->id != engine.card.id)
        return fail(why, -EINVAL,
                    "the job's layout is for a daemon at another socket, or under another host name");
    if (!terms->layout->has_key && (!engine.settings->has_key || card->key != engine.card.key))
        return fail(why, -EKEYREJECTED, "the job was started under a key that this belayd does not have");
    int error = engine_start(why);
    if (error < 0)
        return error;
    engine_borrow();
    error = open_job(terms, job, why);
    engine_give_back();
    return error;
}

static void unmap(const struct port *port, struct segment **segment)
{
    const struct port_memory *memory = segment == &port->inbox ? &port->in : &port->out;
    if (*segment) {
        munmap(*segment, segment_ring_offset(port->capacity, SEGMENT_RINGS));
        account_release(port->job->account, memory->bytes, memory->fd, port->pid);
    }
    *segment = NULL;
}

static void port_free(struct port *port)
{
    if (port->outbox) {
        ev_io_stop(engine.loop, &port->bell);
        close_fd(&port->bell.fd);
    }
    list_remove(&port->link);
    list_remove(&port->starved);
    areas_remove_all(port);
    relayed_forget_all(port);
    unmap(port, &port->inbox);
    unmap(port, &port->outbox);
    free(port->outbound);
    free(port);
}

void engine_job_close(struct engine_job *job)
{
    engine_borrow();
    for (size_t i = 0; i < job_route_count(job); i++)
        if (job->routes[i])
            dispatch_close_route(job->routes[i]);
    for (uint32_t rank = 0; rank < job->size + JOB_GUESTS_MAX; rank++)
        if (job->ports[rank])
            port_free(job->ports[rank]);
    for (unsigned i = 0; i < NODE_ADDRESSES_MAX; i++)
        if (job->listening >> i & 1)
            listeners_release(&job->layout->nodes[job->layout->self].card.addresses[i]);
    list_remove(&job->in_fabric);
    fabric_close_if_unused(job->fabric);
    pace_review();
    engine_forget_events(job->context);
    engine_give_back();
    free(job->ports);
    free(job->routes);
    free(job);
}

void engine_watch_node(struct engine_job *job, uint32_t node)
{
    engine_borrow();
    route_get(job, node, 0);
    engine_give_back();
}

void engine_send_note(struct engine_job *job, uint32_t node, const void *bytes, size_t length)
{
    engine_borrow();
    route_send_note(route_get(job, node, 0), bytes, length);
    engine_give_back();
}

void engine_place_guest(struct engine_job *job, uint32_t rank, uint32_t node)
{
    engine_borrow();
    job->guest_nodes[rank - job->size] = node;
    engine_give_back();
}

static void on_bell(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    char rings[BELL_READS_MAX];
    ssize_t got = recv(watcher->fd, rings, sizeof(rings), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        ev_io_stop(loop, watcher);
}

static int map(struct port *port, int fd, struct segment **segment, struct port_memory *memory,
               struct reason *why)
{
    *memory = (struct port_memory){-1, offsetof(struct segment, regions)};
    int error = job_charge(port->job, memory->bytes, why);
    if (error < 0)
        return error;
    memory->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    *segment = mmap(NULL, segment_ring_offset(port->capacity, SEGMENT_RINGS), PROT_READ | PROT_WRITE,
                    MAP_SHARED, memory->fd, 0);
    if (*segment != MAP_FAILED)
        return 0;
    error = fail_errno(why, "belayd cannot map the rank's queues");
    *segment = NULL;
    account_release(port->job->account, memory->bytes, memory->fd, port->pid);
    return error;
}

static int open_port(struct port *port, const struct engine_rank *given, struct reason *why)
{
    int capacity = segment_validate(given->outbox, why);
    if (capacity < 0 || segment_validate(given->inbox, why) != capacity || port->outbox || port->is_closed)
        return fail(why, -EINVAL, "the outbox does not fit the rank's inbox, or is its second");
    port->capacity = (uint32_t)capacity;
    port->pid = given->pid;
    int error = map(port, given->inbox, &port->inbox, &port->in, why);
    if (error < 0 || (error = map(port, given->outbox, &port->outbox, &port->out, why)) < 0) {
        unmap(port, &port->inbox);
        return error;
    }
    port->outbound = engine_allocate(SEGMENT_RINGS * sizeof(void *));
    ev_io_init(&port->bell, on_bell, given->bell, EV_READ);
    ev_io_start(engine.loop, &port->bell);
    list_append(&engine.ports, &port->link);
    port->lanes_max = given->lanes_max;
    pace_review();
    relayed_find_all(port);
    inbound_port_changed(port);
    return 0;
}

int engine_rank_open(struct engine_job *job, uint32_t rank, const struct engine_rank *given,
                     struct reason *why)
{
    engine_borrow();
    int error = open_port(job_port(job, rank), given, why);
    engine_give_back();
    return error;
}

void engine_rank_await_successor(struct engine_job *job, uint32_t rank)
{
    engine_borrow();
    lanes_end_of(job_port(job, rank));
    areas_remove_all(job_port(job, rank));
    engine_give_back();
}

void engine_rank_succeed(struct engine_job *job, uint32_t rank, const struct engine_rank *given)
{
    engine_borrow();
    struct port *port = job_port(job, rank);
    ev_io_stop(engine.loop, &port->bell);
    close_fd(&port->bell.fd);
    ev_io_set(&port->bell, given->bell, EV_READ);
    ev_io_start(engine.loop, &port->bell);
    port->pid = given->pid;
    port->lanes_max = given->lanes_max;
    pace_review();
    engine_give_back();
}

void engine_rank_on_lane(struct engine_job *job, uint32_t rank, const struct control_message *message)
{
    engine_borrow();
    lanes_on_message(job_port(job, rank), message);
    engine_give_back();
}

void engine_rank_settle(struct engine_job *job, uint32_t rank)
{
    engine_borrow();
    lanes_revoke_of(job_port(job, rank));
    outbound_settle(job_port(job, rank));
    engine_give_back();
}

void engine_rank_close(struct engine_job *job, uint32_t rank)
{
    engine_borrow();
    struct port *port = job_port(job, rank);
    port->is_closed = true;
    lanes_end_of(port);
    inbound_port_changed(port);
    unmap(port, &port->inbox);
    outbound_settle(port);
    pace_review();
    engine_give_back();
}

void engine_rank_count(struct engine_job *job, uint32_t rank, struct counters *counters)
{
    engine_borrow();
    outbound_count(job_port(job, rank), counters);
    struct counters now = node_counters(job->fabric);
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        if (rank == job->layout->nodes[job->layout->self].first_rank)
            counters->value[counter] += now.value[counter] - job->at_start.value[counter];
    engine_give_back();
}

int engine_arena_add(struct engine_job *job, uint32_t rank, const struct engine_arena *arena,
                     struct reason *why)
{
    engine_borrow();
    int error = area_add(job_port(job, rank), arena, why);
    engine_give_back();
    return error;
}

void engine_arena_remove(struct engine_job *job, uint32_t rank, uint32_t id)
{
    engine_borrow();
    area_remove(job_port(job, rank), id);
    engine_give_back();
}
