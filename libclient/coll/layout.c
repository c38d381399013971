#include "libclient/coll/layout.h"

#include "libclient/coll/memory.h"

#include <string.h>

void layout_assume_apart(struct layout *layout, const struct team *all)
{
    *layout = (struct layout){
        .node = {.size = 1, .ranks = &all->ranks[all->me]}, .leaders = *all, .position = all->me};
}

/* `places`, then `by_node`, the ranks in that order, and the leaders' ranks. */
static size_t bytes_for(uint32_t members)
{
    return members * (sizeof(struct member_place) + 3 * sizeof(uint32_t));
}

static uint32_t node_in(uint32_t report)
{
    return report & ~(LAYOUT_CROWDED | LAYOUT_SLOW_ATTACH);
}

struct tally {
    uint32_t node, members, first;
};

bool layout_build(struct layout *layout, const struct team *all, const uint32_t *reports)
{
    uint32_t numbers = 0;
    *layout = (struct layout){0};
    for (uint32_t i = 0; i < all->size; i++) {
        numbers = (uint32_t)max_u64(numbers, node_in(reports[i]) + 1);
        layout->is_crowded |= (reports[i] & LAYOUT_CROWDED) != 0;
        layout->has_slow_attach |= (reports[i] & LAYOUT_SLOW_ATTACH) != 0;
    }
    struct tally *tallies = memory_take(numbers * sizeof(*tallies));
    if (!tallies)
        return false;
    struct member_place *places = layout->places = memory_take(bytes_for(all->size));
    if (!places) {
        memory_give_back(tallies, numbers * sizeof(*tallies));
        return false;
    }
    layout->by_node = (uint32_t *)(places + all->size);
    uint32_t *ranks = layout->by_node + all->size, *leaders = ranks + all->size, nodes = 0;
    memset(tallies, 0, numbers * sizeof(*tallies));
    for (uint32_t i = 0; i < all->size; i++) {
        struct tally *tally = &tallies[node_in(reports[i])];
        if (tally->members == 0) {
            tally->node = nodes;
            leaders[nodes++] = all->ranks[i];
        }
        places[i] = (struct member_place){tally->node, tally->members++};
    }
    for (uint32_t number = 1; number < numbers; number++)
        tallies[number].first = tallies[number - 1].first + tallies[number - 1].members;
    for (uint32_t i = 0; i < all->size; i++) {
        uint32_t position = tallies[node_in(reports[i])].first + places[i].index;
        layout->by_node[position] = i;
        ranks[position] = all->ranks[i];
    }
    const struct tally *mine = &tallies[node_in(reports[all->me])];
    layout->node =
        (struct team){.size = mine->members, .me = places[all->me].index, .ranks = ranks + mine->first};
    layout->leaders = (struct team){.size = nodes, .me = mine->node, .ranks = leaders};
    layout->position = mine->first + layout->node.me;
    memory_give_back(tallies, numbers * sizeof(*tallies));
    return true;
}

void layout_release(struct layout *layout, uint32_t members)
{
    if (layout->places)
        memory_give_back(layout->places, bytes_for(members));
}
