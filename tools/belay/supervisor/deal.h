/* Dealing the items of an array out to the nodes that they concern. An item concerns some ranks, and perhaps
 * a host. The cost is that of what is dealt, and not items times nodes. */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

/* Places in the array, in no order. One may be there twice. */
struct hand {
    size_t *places, count;
};

struct deal {
    struct hand *of_nodes;
    struct map of_hosts;
};

struct deal deal_begin(void);
/* Gives an item to the nodes of these ranks, and sets it aside for its host, unless that is 0. */
void deal_item(struct deal *deal, size_t place, uint32_t first_rank, uint32_t end_rank, uint64_t host);
/* Gives a node what has been set aside for a host. */
void deal_from_host(struct deal *deal, uint32_t node, uint64_t host);
/* Appends the node's items to `body`, once each and in the array's order. */
void deal_copy(struct deal *deal, uint32_t node, const void *items, size_t item_bytes, struct bytes *body);
void deal_end(struct deal *deal);
