/* The control thread's calls, and the jobs and ports that they make. */
#include "daemon/engine/handshake.h"
#include "daemon/engine/inbound.h"
#include "daemon/engine/memory.h"
#include "daemon/engine/outbound.h"
#include "daemon/engine/pace.h"
#include "proto/base/io.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define BELL_READS_MAX 16

void engine_configure(const struct engine_settings *settings, const struct engine_events *events)
{
    engine.settings = settings;
    engine.events = events;
}

static void identify_node(void)
{
    struct {
        char boot[64];
        ino_t namespace;
    } place = {0};
    struct stat status = {0};
    read_text_file("/proc/sys/kernel/random/boot_id", place.boot, sizeof(place.boot));
    stat("/proc/self/ns/net", &status);
    place.namespace = status.st_ino;
    uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((unsigned char *)digest, sizeof(digest), (unsigned char *)&place, sizeof(place), NULL,
                       0);
    engine.card.network = digest[0];
    engine.card.key = engine.settings->has_key ? key_fingerprint(engine.settings->key) : 0;
    randombytes_buf(&engine.card.id, sizeof(engine.card.id));
}

int engine_describe_node(struct node_card *card, struct reason *why)
{
    int error = sodium_init() < 0 ? fail(why, -EIO, "libsodium does not start") : engine_start(why);
    if (error < 0)
        return error;
    engine_borrow();
    if (engine.card.address_count == 0) {
        identify_node();
        error = handshake_listen(why);
    }
    *card = engine.card;
    engine_give_back();
    if (error < 0)
        return error;
    card->has_verbs = verbs_driver.probe(&engine.settings->driver, why) == 0;
    if (card->has_verbs)
        why->text[0] = '\0';
    return 0;
}

uint32_t job_node_of(const struct engine_job *job, uint32_t rank)
{
    return rank < job->size                    ? layout_node_of(job->layout, rank)
           : rank - job->size < JOB_GUESTS_MAX ? job->guest_nodes[rank - job->size]
                                               : NO_NODE;
}

void job_fail(struct engine_job *job, const char *text)
{
    if (!job->has_failed)
        engine_report(EVENT_FAILED, job->context, 0, text, strlen(text));
    job->has_failed = true;
}

static struct counters fabric_counters(const struct fabric *fabric)
{
    return (struct counters){{[COUNTER_WORK_REQUESTS] = fabric->driver->counters.work_requests,
                              [COUNTER_DOORBELLS] = fabric->driver->counters.doorbells,
                              [COUNTER_LINK_RESETS] = fabric->link_resets}};
}

static int open_job(const struct layout *layout, void *context, struct engine_job **result,
                    struct reason *why)
{
    struct fabric *fabric;
    int error =
        fabric_get(layout->driver, layout->has_key ? layout->key : engine.settings->key, &fabric, why);
    if (error < 0)
        return error;
    LIST_FOR_EACH (node, &fabric->jobs)
        if (((struct engine_job *)node)->layout->start == layout->start)
            return fail(why, -EEXIST, "this start of the job is known already");
    const struct layout_node *last = &layout->nodes[layout->node_count - 1];
    struct engine_job *job = engine_allocate(sizeof(*job));
    job->fabric = fabric;
    job->layout = layout;
    job->context = context;
    job->size = last->first_rank + last->rank_count;
    job->ports = engine_allocate((job->size + JOB_GUESTS_MAX) * sizeof(void *));
    job->routes = engine_allocate(layout->node_count * sizeof(void *));
    job->at_start = fabric_counters(fabric);
    memset(job->guest_nodes, 0xff, sizeof(job->guest_nodes));
    list_append(&fabric->jobs, &job->in_fabric);
    *result = job;
    return 0;
}

int engine_job_open(const struct layout *layout, uint32_t flags, void *context, struct engine_job **job,
                    struct reason *why)
{
    if (engine.card.address_count == 0 || layout->nodes[layout->self].card.id != engine.card.id ||
        (!layout->has_key && !engine.settings->has_key))
        return fail(why, -EINVAL, "the job's layout is for another daemon");
    engine_borrow();
    int error = open_job(layout, context, job, why);
    if (error == 0)
        (*job)->flags = flags;
    engine_give_back();
    return error;
}

struct port *job_port(struct engine_job *job, uint32_t rank)
{
    if (!job->ports[rank]) {
        struct port *port = job->ports[rank] = engine_allocate(sizeof(*port));
        port->job = job;
        port->rank = rank;
        list_init(&port->link);
        list_init(&port->areas);
    }
    return job->ports[rank];
}

static void unmap(const struct port *port, struct segment **segment)
{
    if (*segment)
        munmap(*segment, segment_ring_offset(port->capacity, SEGMENT_RINGS));
    *segment = NULL;
}

static void port_free(struct port *port)
{
    if (port->outbox) {
        ev_io_stop(engine.loop, &port->bell);
        close_fd(&port->bell.fd);
    }
    list_remove(&port->link);
    areas_remove_all(port);
    unmap(port, &port->inbox);
    unmap(port, &port->outbox);
    free(port->outbound);
    free(port);
}

void engine_job_close(struct engine_job *job)
{
    engine_borrow();
    for (uint32_t node = 0; node < job->layout->node_count; node++)
        if (job->routes[node])
            route_close(job->routes[node]);
    for (uint32_t rank = 0; rank < job->size + JOB_GUESTS_MAX; rank++)
        if (job->ports[rank])
            port_free(job->ports[rank]);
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
    route_get(job, node);
    engine_give_back();
}

void engine_send_note(struct engine_job *job, uint32_t node, const void *bytes, size_t length)
{
    engine_borrow();
    route_send_note(route_get(job, node), bytes, length);
    engine_give_back();
}

void engine_place_guest(struct engine_job *job, uint32_t rank, uint32_t node)
{
    engine_borrow();
    job->guest_nodes[rank - job->size] = node;
    engine_give_back();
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

static void on_bell(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    char rings[BELL_READS_MAX];
    ssize_t got = recv(watcher->fd, rings, sizeof(rings), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        ev_io_stop(loop, watcher);
}

static struct segment *map(int fd, uint32_t capacity)
{
    void *memory =
        mmap(NULL, segment_ring_offset(capacity, SEGMENT_RINGS), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static int open_port(struct port *port, const struct engine_rank *given, struct reason *why)
{
    int capacity = segment_validate(given->outbox, why);
    if (capacity < 0 || segment_validate(given->inbox, why) != capacity || port->outbox || port->is_closed)
        return fail(why, -EINVAL, "the outbox does not fit the rank's inbox, or is its second");
    port->capacity = (uint32_t)capacity;
    if (!(port->inbox = map(given->inbox, port->capacity)) ||
        !(port->outbox = map(given->outbox, port->capacity))) {
        int error = fail_errno(why, "belayd cannot map the rank's queues");
        unmap(port, &port->inbox);
        return error;
    }
    port->outbound = engine_allocate(SEGMENT_RINGS * sizeof(void *));
    ev_io_init(&port->bell, on_bell, given->bell, EV_READ);
    ev_io_start(engine.loop, &port->bell);
    port->pid = given->pid;
    list_append(&engine.ports, &port->link);
    pace_review();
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

void engine_rank_close(struct engine_job *job, uint32_t rank)
{
    engine_borrow();
    struct port *port = job_port(job, rank);
    port->is_closed = true;
    inbound_port_changed(port);
    unmap(port, &port->inbox);
    outbound_finish(port);
    pace_review();
    engine_give_back();
}

void engine_rank_count(struct engine_job *job, uint32_t rank, struct counters *counters)
{
    engine_borrow();
    counters_add(counters, &job_port(job, rank)->counters);
    struct counters now = fabric_counters(job->fabric);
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
