#include "libclient/core/peer.h"

#include "libclient/core/card.h"
#include "libclient/core/interpose.h"
#include "libclient/core/receive.h"
#include "libclient/core/sequencer.h"
#include "libclient/core/transmit.h"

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
    bool is_member = rank < core.size || rank == core.rank || (rank < core_members_max() && core.links[rank]);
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

static void bury(struct peer *peer)
{
    peer->error = -EHOSTDOWN;
    peer->clear = false;
    peer->help.ticket = 0;
    list_init(&peer->pulls); /* these are all awaited too */
    transmit_abandon(peer, -EHOSTDOWN);

    struct map awaited = peer->awaited;
    peer->awaited = (struct map){0};
    for (size_t i = 0; i < awaited.capacity; i++)
        if (awaited.slots[i].value)
            op_finish(awaited.slots[i].value, -EHOSTDOWN);
    map_clear(&awaited);
}

void peers_bury_gone(void)
{
    LIST_FOR_EACH (node, &core.peers) {
        struct peer *peer = CONTAINER_OF(node, struct peer, all);
        if (peer->link->gone && peer->error != -EHOSTDOWN)
            bury(peer);
    }
    core.any_rank_gone = true;
    for (unsigned index = 0; index < BELAY_ENDPOINTS_MAX; index++) {
        if (core.endpoints[index]) {
            core.endpoints[index]->untroubled_ranks = 0;
            receive_fail_from_gone(core.endpoints[index]);
        }
    }
}

void peers_forget_rings(void)
{
    LIST_FOR_EACH (node, &core.peers) {
        struct peer *peer = CONTAINER_OF(node, struct peer, all);
        peer->out.ring = NULL;
        peer->in.ring = NULL;
        peer->clear &= core.sequencer != NULL; /* which must find the core as it left it */
        peer->watched = false;
        peer->polled = false;
        peer->heat = 0;
    }
}

int plain_peer_add(struct belay_endpoint *endpoint, const struct belay_card *card, belay_addr_t *address)
{
    struct card fields;
    if (card_read(card, &fields) < 0)
        return -EINVAL;
    if (fields.job != core.job)
        return fail(last_error(), -EHOSTUNREACH, "the business card is from another job");
    int error = gate_enter();
    if (error < 0)
        return error;
    if (belay_addr_rank(fields.address) < core_members_max())
        link_to(belay_addr_rank(fields.address));
    struct peer *peer = peer_lookup(endpoint, fields.address, &error);
    if (peer && peer->error == -ENOTCONN)
        peer->error = 0;
    *address = fields.address;
    return gate_leave(error);
}

int plain_peer_remove(struct belay_endpoint *endpoint, belay_addr_t address)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct peer *peer = peer_lookup(endpoint, address, &error);
    if (!peer || peer->error < 0)
        return gate_leave(error);
    if (!peer_is_settled(peer))
        return gate_leave(
            fail(last_error(), -EBUSY, "a transfer with rank %u is under way", peer->link->rank));
    peer->error = -ENOTCONN;
    endpoint->untroubled_ranks = 0;
    peer->clear = false;
    receive_fail_posted(endpoint, address, -ECANCELED);
    return gate_leave(0);
}
