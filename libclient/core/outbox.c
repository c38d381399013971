#include "libclient/core/outbox.h"

#include "libclient/core/staging.h"

/* How many rings are asked back ahead of need, and how many when none has come. */
#define ASKED_SHARE 4
#define SHORT_SHARE 2

struct tenancy {
    struct list link;
    struct peer *peer;
    uint64_t seen; /* its sequence, when it was last passed over */
};

static struct tenancy tenancies[SEGMENT_RINGS]; /* by ring */
static struct list kept = {&kept, &kept}, asked = {&asked, &asked};
static uint32_t count, asked_count;
static enum {
    NOT_SHORT,
    SHORT,
    SHORT_WITH_KICK
} shortage;
static bool is_in_walk;

static bool is_free(const struct peer *peer)
{
    return !peer->lane_flow && atomic_load(&peer->out.ring->credit) == ring_mark(&peer->out);
}

static bool may_claim(void)
{
    uint32_t lent = 0;
    for (uint32_t i = 0; i < SEGMENT_RINGS && i < core.outbox->rings_claimed && core.has_lanes; i++)
        lent += tenancies[i].peer && tenancies[i].peer->lane_flow;
    return core.rings_max == 0 || count - lent < core.rings_max;
}

/* Peers that have sent since the last time round are passed over, unless all have. */
static void ask_back(uint32_t wanted)
{
    for (uint32_t turns = 2 * (count - asked_count);
         turns > 0 && asked_count < wanted && !list_is_empty(&kept); turns--) {
        struct tenancy *tenancy = (struct tenancy *)list_pop(&kept);
        struct peer *peer = tenancy->peer;
        bool is_busy = peer->lane_flow || tenancy->seen != peer->out.sequence;
        tenancy->seen = peer->out.sequence;
        list_append(is_busy ? &kept : &asked, &tenancy->link);
        asked_count += !is_busy;
        if (!is_busy && !is_free(peer)) {
            atomic_store(&peer->out.ring->turn, RING_WANTED_BACK);
            segment_ring_doorbell(core.outbox, peer->out_index);
        }
    }
    core_wake_engine();
}

/* With `wants`, the engine is asked for those when a ring comes back. */
static struct tenancy *find_free(uint32_t wants)
{
    LIST_FOR_EACH (node, &asked) {
        struct tenancy *tenancy = (struct tenancy *)node;
        const struct peer *peer = tenancy->peer;
        if (wants != 0)
            atomic_fetch_or(&peer->out.ring->wants_credit, wants);
        bool is_found = is_free(peer);
        if (!is_found && !peer->lane_flow && tenancy->seen == peer->out.sequence)
            continue;
        list_remove(node);
        asked_count--;
        if (is_found)
            return tenancy;
        atomic_store(&peer->out.ring->turn, RING_IN_USE); /* it has sent again */
        list_append(&kept, node);
    }
    return NULL;
}

static struct tenancy *take_back(bool by_kick)
{
    struct tenancy *tenancy = find_free(0);
    /* Until it sleeps, a process sends nothing more. So the second try leaves some that are asked for. */
    for (unsigned tries = 0; tries < 2 && !tenancy; tries++) {
        ask_back(core.rings_max / SHORT_SHARE + 1);
        tenancy = find_free(RING_WANTS_WAKING | (by_kick ? RING_WANTS_KICK : 0));
    }
    if (tenancy)
        ask_back(core.rings_max / ASKED_SHARE);
    return tenancy;
}

static void move_in(struct tenancy *tenancy, struct peer *peer, struct ring *ring)
{
    peer->out_index = (uint32_t)(tenancy - tenancies);
    peer_name_ring(peer, ring);
    *tenancy =
        (struct tenancy){.peer = peer, .seen = peer->out.sequence + 1}; /* one frame does not make it busy */
    list_append(&kept, &tenancy->link);
}

static void hand_over(struct tenancy *tenancy, struct peer *peer)
{
    struct peer *last = tenancy->peer;
    struct ring *ring = last->out.ring;
    if (last->staged_bytes > 0)
        staging_end_repaid_loans();
    atomic_fetch_add(&ring->generation, 1);
    ring_wipe(&last->out);
    last->out.ring = NULL;
    last->clear = false;
    atomic_store_explicit(&ring->turn, RING_IN_USE, memory_order_relaxed);
    atomic_store_explicit(&ring->wants_credit, 0, memory_order_relaxed);
    move_in(tenancy, peer, ring);
    atomic_fetch_add(&ring->generation, 1);
}

bool outbox_connect(struct peer *peer, bool by_kick)
{
    if (shortage >= (by_kick ? SHORT_WITH_KICK : SHORT))
        return false;
    if (may_claim()) {
        uint32_t index;
        struct ring *ring = link_claim_ring(peer->link, &index);
        if (ring)
            move_in(&tenancies[index], peer, ring);
        count += ring != NULL;
        return ring;
    }
    struct tenancy *tenancy = take_back(by_kick);
    if (tenancy)
        hand_over(tenancy, peer);
    else if (is_in_walk)
        shortage = by_kick ? SHORT_WITH_KICK : SHORT;
    return tenancy;
}

void outbox_note_walk(bool begins)
{
    is_in_walk = begins;
    shortage = NOT_SHORT;
}

void outbox_forget_rings(void)
{
    for (struct list *node; (node = list_pop(&kept)) || (node = list_pop(&asked));)
        ((struct tenancy *)node)->peer = NULL;
    count = asked_count = 0;
}
