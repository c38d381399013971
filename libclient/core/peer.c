#include "libclient/core/peer.h"

#include "libclient/core/sequencer.h"
#include "libclient/core/shelf.h"

struct peer *peer_get(struct belay_endpoint *endpoint, belay_addr_t address)
{
    struct peer **chain = &endpoint->peers[belay_addr_rank(address)];
    for (; *chain; chain = &(*chain)->next_of_rank)
        if ((*chain)->address == address)
            return *chain;
    struct link *link = link_to(belay_addr_rank(address));
    struct peer *peer = link ? core_alloc(sizeof(*peer)) : NULL;
    if (!peer)
        return NULL;
    *peer = (struct peer){.address = address, .endpoint = endpoint, .link = link};
    list_init(&peer->busy);
    list_init(&peer->controls);
    list_init(&peer->sends);
    list_init(&peer->streams);
    list_init(&peer->pulls);
    list_append(&core.peers, &peer->all);
    link->users++;
    shelf_give_back(peer);
    if (link->gone)
        core_add_chore(CHORE_PEERS_GONE);
    *chain = peer;
    if (core.sequencer)
        core.sequencer->adopt(peer);
    return peer;
}

struct peer *peer_lookup_slowly(struct belay_endpoint *endpoint, belay_addr_t address, int *error)
{
    *error = endpoint_check_open(endpoint);
    if (*error < 0)
        return NULL;
    uint32_t rank = belay_addr_rank(address);
    bool is_member =
        rank < core.ranks_known || rank == core.rank || (rank < core_members_max() && core.links[rank]);
    if (!is_member || address >> 32 >= BELAY_ENDPOINTS_MAX) {
        *error = fail(last_error(), -EINVAL, "there is no endpoint %u of rank %u in a job of %u ranks",
                      belay_addr_index(address), belay_addr_rank(address), core.size);
        return NULL;
    }
    struct peer *peer = peer_get(endpoint, address);
    if (!peer)
        *error = fail(last_error(), -ENOMEM, "out of memory");
    return peer;
}

void peer_name_ring(struct peer *peer, struct ring *ring)
{
    ring->source_rank = core.rank;
    ring->source_endpoint = (uint16_t)peer->endpoint->index;
    ring->target_endpoint = (uint16_t)belay_addr_index(peer->address);
    ring->target_rank = peer->link->rank;
    ring_open_producer(&peer->out, ring, peer->link->ring_capacity);
}

int peer_report(belay_addr_t address, int error)
{
    uint32_t rank = belay_addr_rank(address);
    switch (error) {
    case -EHOSTDOWN:
        return fail(last_error(), error, "rank %u has ended", rank);
    case -ENOTCONN:
        return fail(last_error(), error, "endpoint %u of rank %u was removed", belay_addr_index(address),
                    rank);
    case -ECONNRESET:
        return fail(last_error(), error, "rank %u closed its endpoint without taking the message", rank);
    case -EMSGSIZE:
        return fail(last_error(), error, "a message from rank %u was longer than the buffer", rank);
    case -EPROTO:
        return fail(last_error(), error,
                    "rank %u called another collective than its peers, or gave another count", rank);
    default:
        return fail(last_error(), error, "%s", errno_text(error));
    }
}

void peers_forget_rings(void)
{
    LIST_FOR_EACH (node, &core.peers) {
        struct peer *peer = CONTAINER_OF(node, struct peer, all);
        peer->out.ring = NULL;
        peer->in.ring = NULL;
        peer->out.position = peer->in.position = 0;
        peer->clear &= peer->log != NULL; /* a sequencer must find the core as it left it */
        peer->watched = false;
        peer->polled = false;
        peer->heat = 0;
    }
    shelf_forget_positions();
    ring_pages_forget();
}
