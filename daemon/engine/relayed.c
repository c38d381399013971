#include "daemon/engine/relayed.h"

#include "daemon/engine/route.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t name_of(uint32_t source_rank, uint16_t source_endpoint, uint16_t target_endpoint)
{
    return (uint64_t)source_rank << 32 | (uint32_t)source_endpoint << 16 | target_endpoint;
}

static struct relayed *add(struct port *port, struct relayed relayed)
{
    struct relayed *kept = engine_allocate(sizeof(*kept));
    *kept = relayed;
    engine_index(kept, &port->relayed, compare_numbers);
    port->relayed_count++;
    return kept;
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
        uint32_t source = ring->source_rank, node = job_node_of(port->job, source);
        uint64_t name = name_of(source, ring->source_endpoint, ring->target_endpoint);
        if (!engine_find(&name, &port->relayed, compare_numbers))
            add(port, (struct relayed){name, index, .has_header = true});
        segment_ring_doorbell(port->inbox, index); /* the last daemon may not have got to that */
        if (node != NO_NODE && node != port->job->layout->self)
            route_get(port->job, node, 0);
    }
}

void relayed_forget_all(struct port *port)
{
    tdestroy(port->relayed, free);
    port->relayed = NULL;
}

static struct relayed *claim(struct port *port, uint64_t name)
{
    uint32_t index = atomic_fetch_add(&port->inbox->rings_claimed, 1);
    if (index >= SEGMENT_RINGS || port->relayed_count >= SEGMENT_RINGS)
        return NULL;
    atomic_fetch_or(&port->inbox->unbacked[index / 64], 1ULL << index % 64);
    segment_ring_doorbell(port->inbox, index);
    port_wake(port);
    port_kick(port);
    return add(port, (struct relayed){name, index, .has_header = false});
}

int relayed_get(struct port *port, const struct wire_open *names, struct relayed **result)
{
    uint64_t name = name_of(names->source_rank, names->source_endpoint, names->target_endpoint);
    struct relayed *relayed = engine_find(&name, &port->relayed, compare_numbers);
    if (!relayed && !port_charge(port, &port->in, ring_bytes(port->capacity)))
        return -EDQUOT;
    if (!relayed && !(relayed = claim(port, name)))
        return -ENOSPC;
    *result = relayed;
    if (relayed->has_header)
        return 0;
    if (segment_is_unbacked(port->inbox, relayed->index))
        return -EAGAIN;
    struct ring *ring = port_ring(port, port->inbox, relayed->index);
    ring->source_rank = names->source_rank;
    ring->source_endpoint = names->source_endpoint;
    ring->target_endpoint = names->target_endpoint;
    ring->credit = names->credit;
    ring->is_relayed = relayed->has_header = true;
    return 0;
}
