#include "libclient/core/membership.h"

#include "libclient/core/card.h"
#include "libclient/core/interpose.h"
#include "libclient/core/lanes.h"
#include "libclient/core/receive.h"
#include "libclient/core/spawning.h"
#include "libclient/core/transmit.h"

#include <errno.h>

static void bury(struct peer *peer)
{
    lanes_close_to(peer->link); /* its operations' buffers are about to be the program's again */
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

void peers_note_gone(struct rank_range range)
{
    for (uint32_t rank = range.first; rank - range.first < range.count && rank < core_members_max(); rank++) {
        core.gone[rank / 64] |= 1ULL << rank % 64;
        struct link *link =
            rank < core.size ? core.links[rank] : link_to(rank); /* which shows that it has met the guest */
        if (link)
            link->gone = true;
    }
    sequencer_spoil("has seen another process of the job end");
    core_add_chore(CHORE_PEERS_GONE);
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
    spawning_meet(belay_addr_rank(fields.address));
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
