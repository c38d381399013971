#include "daemon/engine/relayed.h"

#include "daemon/engine/lanes.h"
#include "daemon/engine/route.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t name_of(struct ring_names names)
{
    return (uint64_t)names.source_rank << 32 | (uint32_t)names.source_endpoint << 16 | names.target_endpoint;
}

static struct ring_names names_on_wire(const struct wire_open *names)
{
    return (struct ring_names){names->source_rank, names->source_endpoint, names->target_endpoint};
}

static struct relayed *add_vacant(struct port *port, uint32_t index)
{
    struct relayed *relayed = engine_allocate(sizeof(*relayed));
    *relayed = (struct relayed){.index = index, .state = RELAYED_VACANT};
    list_append(&port->rings_in, &relayed->in_port);
    port->relayed_count++;
    return relayed;
}

static void give_name(struct port *port, struct relayed *relayed, uint64_t name, enum relayed_state state)
{
    relayed->name = name;
    relayed->state = state;
    engine_index(relayed, &port->relayed, compare_numbers);
}

void relayed_find_all(struct port *port)
{
    uint32_t count = (uint32_t)min_u64(atomic_load(&port->inbox->rings_claimed), SEGMENT_RINGS);
    for (uint32_t index = 0; index < count; index++) {
        /* A read of the file allocates no page. */
        struct ring head, *ring = &head;
        ssize_t wanted = offsetof(struct ring, slots);
        if (pread(port->in.fd, ring, (size_t)wanted, (off_t)segment_ring_offset(port->capacity, index)) !=
                wanted ||
            !ring->is_relayed || !port_charge(port, &port->in, ring_bytes(port->capacity)))
            continue;
        bool is_offered = ring->turn == RING_OFFERED;
        struct ring_names names =
            is_offered ? ring->offer
                       : (struct ring_names){ring->source_rank, ring->source_endpoint, ring->target_endpoint};
        uint32_t node = job_node_of(port->job, names.source_rank);
        uint64_t name = name_of(names);
        struct relayed *relayed = add_vacant(port, index);
        if (ring->turn != RING_VACANT && !engine_find(&name, &port->relayed, compare_numbers))
            give_name(port, relayed, name, is_offered ? RELAYED_OFFERED : RELAYED_READY);
        segment_ring_doorbell(port->inbox, index); /* the last daemon may not have got to that */
        if (node != NO_NODE && node != port->job->layout->self)
            route_get(port->job, node, 0);
    }
}

void relayed_forget_all(struct port *port)
{
    for (struct list *node; (node = list_pop(&port->rings_in));) {
        struct relayed *relayed = CONTAINER_OF(node, struct relayed, in_port);
        if (relayed->state != RELAYED_VACANT)
            tdelete(relayed, &port->relayed, compare_numbers);
        free(relayed);
    }
}

struct relayed *relayed_find(const struct port *port, const struct wire_open *names)
{
    return engine_find(&(uint64_t){name_of(names_on_wire(names))}, &port->relayed, compare_numbers);
}

bool relayed_is_lent(struct port *port, const struct relayed *relayed)
{
    const struct lane *lane = relayed->lane != 0 ? lane_find(port, (uint32_t)(relayed->name >> 32)) : NULL;
    return lane && lane->id == relayed->lane;
}

bool relayed_is_settled(struct port *port, struct relayed *relayed)
{
    if (relayed->state == RELAYED_CLAIMED)
        return !segment_is_unbacked(port->inbox, relayed->index);
    return relayed->state == RELAYED_READY ||
           (relayed->state == RELAYED_OFFERED &&
            atomic_load(&port_ring(port, port->inbox, relayed->index)->turn) != RING_OFFERED);
}

bool relayed_may_be_vacated(const struct port *port)
{
    return port->job->flags & JOB_RECYCLES && port->inbox && atomic_load(&port->inbox->relayed_max) != 0;
}

static void call_rank(struct port *port, uint32_t index)
{
    segment_ring_doorbell(port->inbox, index);
    port_wake(port);
    port_kick(port);
}

static void offer(struct port *port, const struct relayed *relayed, const struct wire_open *names)
{
    struct ring *ring = port_ring(port, port->inbox, relayed->index);
    ring->offer = names_on_wire(names);
    ring->turn = RING_OFFERED;
    ring->is_relayed = true;
    call_rank(port, relayed->index);
}

int relayed_add(struct port *port, const struct wire_open *names, struct relayed **result)
{
    uint32_t unlent = 0;
    if (relayed_may_be_vacated(port)) {
        LIST_FOR_EACH (node, &port->rings_in) {
            struct relayed *relayed = CONTAINER_OF(node, struct relayed, in_port);
            unlent += !relayed_is_lent(port, relayed);
            if (relayed->state != RELAYED_VACANT)
                continue;
            give_name(port, *result = relayed, name_of(names_on_wire(names)), RELAYED_OFFERED);
            offer(port, relayed, names);
            return 0;
        }
        if (unlent >= atomic_load(&port->inbox->relayed_max))
            return -EAGAIN;
    }
    if (!port_charge(port, &port->in, ring_bytes(port->capacity)))
        return -EDQUOT;
    uint32_t index = atomic_fetch_add(&port->inbox->rings_claimed, 1);
    if (index >= SEGMENT_RINGS || port->relayed_count >= SEGMENT_RINGS)
        return -ENOSPC;
    give_name(port, *result = add_vacant(port, index), name_of(names_on_wire(names)), RELAYED_CLAIMED);
    atomic_fetch_or(&port->inbox->unbacked[index / 64], 1ULL << index % 64);
    call_rank(port, index);
    return 0;
}

bool relayed_make_ready(struct port *port, struct relayed *relayed, const struct wire_open *names)
{
    struct ring *ring = port_ring(port, port->inbox, relayed->index);
    if (relayed->state == RELAYED_CLAIMED && segment_is_unbacked(port->inbox, relayed->index))
        return false;
    if (relayed->state == RELAYED_CLAIMED && atomic_load(&port->inbox->has_vacated)) {
        relayed->state = RELAYED_OFFERED;
        offer(port, relayed, names);
    } else if (relayed->state == RELAYED_CLAIMED) {
        ring->source_rank = names->source_rank;
        ring->source_endpoint = names->source_endpoint;
        ring->target_endpoint = names->target_endpoint;
        ring->credit = names->credit;
        ring->is_relayed = true;
    }
    if (relayed->state == RELAYED_OFFERED && atomic_load(&ring->turn) == RING_OFFERED)
        return false;
    relayed->state = RELAYED_READY;
    return true;
}

void relayed_vacate(struct port *port, struct relayed *relayed)
{
    atomic_store(&port->inbox->has_vacated, true);
    atomic_store(&port_ring(port, port->inbox, relayed->index)->turn, RING_VACANT);
    tdelete(relayed, &port->relayed, compare_numbers);
    relayed->state = RELAYED_VACANT;
    relayed->lane = 0;
}
