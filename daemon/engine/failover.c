#include "daemon/engine/failover.h"

#include <errno.h>

#define PAIRS_MAX 6 /* each may take two seconds to fail */
#define DETOUR_FIRST 10.0
#define DETOUR_LONGEST 3600.0
#define DETOUR_GROWTH 4

static unsigned peers_ports(const struct link *link)
{
    unsigned count = card_ports(&link->peer.card, driver_kind_of(link->fabric->driver));
    return link->peer.card.wire_newest < NODE_WIRE_WITH_RAILS ? 1 : (unsigned)max_u64(count, 1);
}

static unsigned pair_count(const struct link *link)
{
    return (unsigned)min_u64((uint64_t)link->fabric->port_count * peers_ports(link), PAIRS_MAX);
}

static unsigned way_count(const struct link *link)
{
    return pair_count(link) + (fabric_tcp_rail(link->fabric) != NULL);
}

bool failover_has_another_way(const struct link *link)
{
    return link->failures + 1 < way_count(link);
}

static struct rail *own_rail(const struct link *link)
{
    return fabric_rail(link->fabric, link->slot, link->slot % link->fabric->best_count);
}

static int open_on(struct link *link, struct rail *rail, struct driver_card *card, struct reason *why)
{
    int error = rail_open_link(link->fabric, rail, link, &link->connection, card, why);
    link->rail = error == 0 ? rail : link->rail;
    return error;
}

/* Both daemons count the pairs alike, so it does not matter which calls: first like with like, and then
 * across. */
static struct rail *choose(const struct link *link, unsigned way, struct wire_proposal *proposal)
{
    struct fabric *fabric = link->fabric;
    *proposal = (struct wire_proposal){(uint8_t)link->slot, .is_tcp = way == pair_count(link)};
    if (proposal->is_tcp)
        return fabric_tcp_rail(fabric);
    bool is_lower = engine.card.id < link->peer.card.id;
    unsigned counts[2] = {peers_ports(link), peers_ports(link)}, ports[2];
    counts[!is_lower] = fabric->port_count;
    ports[0] = (link->slot % fabric->best_count + way) % counts[0];
    ports[1] = (ports[0] + way / counts[0]) % counts[1];
    proposal->port = (uint8_t)ports[is_lower];
    return fabric_rail(fabric, link->slot, ports[!is_lower]);
}

int failover_open_as_caller(struct link *link, struct wire_proposal *proposal, struct driver_card *card,
                            struct reason *why)
{
    int error = -ENETDOWN;
    for (unsigned left = way_count(link); left > 0 && error < 0; left--) {
        error = open_on(link, choose(link, link->failures % way_count(link), proposal), card, why);
        link->failures += error < 0;
    }
    return error;
}

int failover_open_as_listener(struct link *link, const struct wire_proposal *proposal,
                              struct driver_card *card, struct reason *why)
{
    struct fabric *fabric = link->fabric;
    int error = -ENETDOWN;
    for (unsigned i = 0; i < fabric->port_count && error < 0 && !proposal->is_tcp; i++)
        error = open_on(link, fabric_rail(fabric, link->slot, (proposal->port + i) % fabric->port_count),
                        card, why);
    return error < 0 && (proposal->is_tcp || fabric_tcp_rail(fabric))
               ? failover_reopen_on_tcp(link, card, why)
               : error;
}

int failover_reopen_on_tcp(struct link *link, struct driver_card *card, struct reason *why)
{
    struct rail *rail = fabric_tcp_rail(link->fabric);
    if (!rail)
        return fail(why, -EPROTO, "the peer asks for TCP, which the job does not allow");
    if (link->connection)
        link->connection->driver->ops->close_link(link->connection);
    link->connection = NULL;
    return open_on(link, rail, card, why);
}

bool failover_may_return(struct link *link, double seconds_up)
{
    if (link->fabric->port_count == 0 || link->rail == own_rail(link)) {
        link->detour_seconds = seconds_up > DETOUR_LONGEST ? 0 : link->detour_seconds;
        return false;
    }
    if (seconds_up < DETOUR_FIRST || seconds_up < link->detour_seconds)
        return false;
    /* While its port is down, finding that out costs the link nothing. */
    struct driver_link *trial;
    if (rail_open_link(link->fabric, own_rail(link), link, &trial, &(struct driver_card){0},
                       &(struct reason){""}) < 0)
        return false;
    trial->driver->ops->close_link(trial);
    double next = DETOUR_GROWTH * (link->detour_seconds > 0 ? link->detour_seconds : DETOUR_FIRST);
    link->detour_seconds = next < DETOUR_LONGEST ? next : DETOUR_LONGEST;
    return true;
}
