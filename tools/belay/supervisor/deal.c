#include "tools/belay/supervisor/deal.h"

#include "tools/belay/cli.h"

struct deal deal_begin(void)
{
    return (struct deal){.of_nodes = or_exit(calloc(nodes.count, sizeof(struct hand)))};
}

static void add(struct hand *hand, size_t place)
{
    ARRAY_ADD(hand->places, hand->count) = place;
}

void deal_item(struct deal *deal, size_t place, uint32_t first_rank, uint32_t end_rank, uint64_t host)
{
    for (uint32_t node = layout_node_of(nodes.layout, first_rank);
         node < nodes.count && nodes.layout->nodes[node].first_rank < end_rank; node++)
        add(&deal->of_nodes[node], place);
    if (host != 0)
        add(map_enter(&deal->of_hosts, KEY_OF(host), sizeof(struct hand)), place);
}

void deal_from_host(struct deal *deal, uint32_t node, uint64_t host)
{
    const struct hand *aside = map_find(&deal->of_hosts, KEY_OF(host));
    for (size_t i = 0; aside && i < aside->count; i++)
        add(&deal->of_nodes[node], aside->places[i]);
}

static int compare_places(const void *left, const void *right)
{
    return (*(const size_t *)left > *(const size_t *)right) -
           (*(const size_t *)left < *(const size_t *)right);
}

void deal_copy(struct deal *deal, uint32_t node, const void *items, size_t item_bytes, struct bytes *body)
{
    struct hand *hand = &deal->of_nodes[node];
    if (hand->count > 0)
        qsort(hand->places, hand->count, sizeof(*hand->places), compare_places);
    for (size_t i = 0; i < hand->count; i++)
        if (i == 0 || hand->places[i] != hand->places[i - 1])
            bytes_append(body, (const char *)items + hand->places[i] * item_bytes, item_bytes);
}

static void free_hand(const void *host, void *hand, void *context)
{
    (void)host, (void)context;
    free(((struct hand *)hand)->places);
}

void deal_end(struct deal *deal)
{
    for (uint32_t node = 0; node < nodes.count; node++)
        free(deal->of_nodes[node].places);
    free(deal->of_nodes);
    map_visit(&deal->of_hosts, free_hand, NULL);
    map_clear(&deal->of_hosts);
}
