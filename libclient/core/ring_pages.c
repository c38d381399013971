#include "libclient/core/ring_pages.h"

#include "libclient/core/shelf.h"

#include <sys/mman.h>

/* For each of BELAY_RINGS. On several nodes, the rings between nodes and the staging area need their share of
 * a rank's 32 MiB. */
#define BYTES_ALONE (384 * KIB)
#define BYTES_AMONG_NODES (160 * KIB)
#define BYTES_FOR_A_SHELVED_PEER (sizeof(struct shelved) + 2 * sizeof(void *))
#define TRIES 4

static struct list rings = {&rings, &rings}; /* the next to give its pages back is first */
static uint64_t total, limit;

void ring_pages_set_limit(bool is_logged, bool has_other_nodes)
{
    uint64_t share = core.rings_wanted * (has_other_nodes ? BYTES_AMONG_NODES : BYTES_ALONE);
    limit = is_logged ? 0 : share - min_u64(core.size * BYTES_FOR_A_SHELVED_PEER, share * 2 / 3);
}

void ring_pages_adopt(struct peer *peer)
{
    peer->pages = (struct ring_pages){.sequence = peer->out.sequence, .position = peer->out.position};
    list_append(&rings, &peer->pages.link);
}

static void give_back_if_taken(struct peer *peer)
{
    const struct ring_end *out = &peer->out;
    uint32_t bytes = peer->pages.slot_bytes + peer->pages.payload_bytes;
    if (bytes == 0 || atomic_load(&out->ring->credit) != ring_mark(out)) {
        list_append(&rings, &peer->pages.link);
        return;
    }
    madvise(out->ring->slots, sizeof(out->ring->slots) + out->capacity, MADV_REMOVE);
    total -= bytes;
    ring_pages_adopt(peer);
}

void ring_pages_count(struct peer *peer)
{
    struct ring_pages *pages = &peer->pages;
    const struct ring_end *out = &peer->out;
    if (limit == 0)
        return;
    uint64_t slots = round_up((out->sequence - pages->sequence) * sizeof(struct frame), PAGE_BYTES);
    uint64_t payload = round_up((uint32_t)(out->position - pages->position), PAGE_BYTES);
    total -= pages->slot_bytes + pages->payload_bytes;
    pages->slot_bytes = (uint32_t)min_u64(slots, sizeof(out->ring->slots));
    pages->payload_bytes =
        (uint32_t)min_u64(max_u64(payload, pages->payload_bytes), out->capacity); /* positions wrap */
    total += pages->slot_bytes + pages->payload_bytes;
    for (unsigned tries = 0; total > limit && tries < TRIES; tries++)
        give_back_if_taken(CONTAINER_OF(list_pop(&rings), struct peer, pages.link));
}

void ring_pages_forget(void)
{
    list_init(&rings);
    total = 0;
}
