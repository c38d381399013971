#include "libclient/core/shelf.h"

/* Peers that may be made between two looks, for each ring that they could have. */
#define PEERS_FOR_A_RING 8

static struct frame_counts counts;
static uint64_t peer_count, count_at_last_look;

/* Nearly all traffic is between endpoints of one index, so only that has a place. */
static bool has_place(const struct peer *peer)
{
    return belay_addr_index(peer->address) == peer->endpoint->index && peer->link->rank < core.size;
}

void shelf_give_back(struct peer *peer)
{
    if (core.rings_max > 0 &&
        ++peer_count > 2 * count_at_last_look + (uint64_t)PEERS_FOR_A_RING * core.rings_max)
        core.chores |= CHORE_MANY_PEERS;
    if (!has_place(peer) || !peer->endpoint->shelf)
        return;
    struct shelved *shelved = &peer->endpoint->shelf[peer->link->rank];
    peer->out.sequence = shelved->sent;
    peer->out.position = shelved->out_position;
    peer->in.sequence = shelved->received;
    peer->in.position = shelved->in_position;
    peer->last_cookie = shelved->last_cookie;
    counts.sent -= shelved->sent;
    counts.received -= shelved->received;
    *shelved = (struct shelved){0};
}

static bool is_idle(const struct peer *peer)
{
    return !peer->out.ring && !peer->in.ring && !peer->lane_flow && !peer->log && peer_is_settled(peer) &&
           peer->keepsakes == 0 && peer->one_sided_pending == 0 && peer->error == 0 &&
           core_is_elsewhere(peer->link->rank);
}

static void shelve(struct peer *peer)
{
    struct belay_endpoint *endpoint = peer->endpoint;
    if (!endpoint->shelf && !(endpoint->shelf = pool_alloc_zeroed(core.size * sizeof(*endpoint->shelf))))
        return;
    endpoint->shelf[peer->link->rank] = (struct shelved){
        peer->out.sequence, peer->in.sequence, peer->out.position, peer->in.position, peer->last_cookie};
    counts.sent += peer->out.sequence;
    counts.received += peer->in.sequence;
    struct peer **chain = &endpoint->peers[peer->link->rank];
    while (*chain != peer)
        chain = &(*chain)->next_of_rank;
    *chain = peer->next_of_rank;
    list_remove(&peer->all);
    list_remove(&peer->busy);
    map_clear(&peer->awaited);
    link_put(peer->link);
    pool_free(peer, sizeof(*peer));
}

void shelf_take_idle_peers(void)
{
    if (!(core.chores & CHORE_MANY_PEERS))
        return;
    core.chores &= ~(uint32_t)CHORE_MANY_PEERS;
    peer_count = 0;
    LIST_FOR_EACH (node, &core.peers) {
        struct peer *peer = CONTAINER_OF(node, struct peer, all);
        if (has_place(peer) && is_idle(peer))
            shelve(peer);
        else
            peer_count++;
    }
    count_at_last_look = peer_count;
}

struct frame_counts shelf_counts(void)
{
    return counts;
}

void shelf_forget_positions(void)
{
    for (unsigned index = 0; index < BELAY_ENDPOINTS_MAX; index++) {
        struct shelved *shelf = core.endpoints[index] ? core.endpoints[index]->shelf : NULL;
        for (uint32_t rank = 0; shelf && rank < core.size; rank++)
            if (shelf[rank].out_position != 0 || shelf[rank].in_position != 0) /* most pages stay untouched */
                shelf[rank].out_position = shelf[rank].in_position = 0;
    }
}
