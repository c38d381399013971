#include "proto/control/node.h"

#include <errno.h>
#include <string.h>

int layout_validate(const struct layout *layout, size_t length, uint32_t size, struct reason *why)
{
    if (length >= sizeof(layout->version) && layout->version != LAYOUT_VERSION)
        return fail(why, -EPROTO, "the job's layout has version %u, and version %d is spoken here",
                    layout->version, LAYOUT_VERSION);
    bool valid = length >= sizeof(*layout) && length == layout_bytes(layout->node_count) &&
                 layout->self < layout->node_count &&
                 (layout->node_count == 1 || (driver_kind_of(layout->driver) >= DRIVER_TCP &&
                                              driver_kind_of(layout->driver) <= DRIVER_LIBFABRIC)) &&
                 layout->timeout_ms >= NODE_TIMEOUT_MIN_MS && layout->timeout_ms <= NODE_TIMEOUT_MAX_MS;
    uint64_t next_rank = 0;
    for (uint32_t i = 0; valid && i < layout->node_count; i++) {
        const struct layout_node *node = &layout->nodes[i];
        valid = node->first_rank == next_rank && node->rank_count > 0 &&
                node->card.address_count <= NODE_ADDRESSES_MAX && memchr(node->name, '\0', NODE_NAME_MAX) &&
                (i == layout->self || node->card.id != layout->nodes[layout->self].card.id);
        next_rank += node->rank_count;
    }
    return valid && next_rank == size ? 0 : fail(why, -EBADMSG, "the job's layout is malformed");
}

uint32_t layout_node_of(const struct layout *layout, uint32_t rank)
{
    uint32_t low = 0;
    for (uint32_t high = layout->node_count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        *(layout->nodes[middle].first_rank <= rank ? &low : &high) = middle;
    }
    return low;
}

bool layout_speaks(const struct layout *layout, unsigned wire_version)
{
    for (const struct layout_node *node = layout->nodes; node < layout->nodes + layout->node_count; node++)
        if (node->card.wire_newest < wire_version)
            return false;
    return true;
}

uint32_t layout_best_driver(const struct layout *layout)
{
    for (enum driver_kind kind = DRIVER_VERBS; kind <= DRIVER_LIBFABRIC; kind++) {
        bool all_have_it = true;
        for (const struct layout_node *node = layout->nodes; node < layout->nodes + layout->node_count;
             node++)
            all_have_it &= card_ports(&node->card, kind) > 0;
        if (all_have_it)
            return kind | (layout_speaks(layout, NODE_WIRE_WITH_RAILS) ? DRIVER_OR_TCP : 0);
    }
    return DRIVER_TCP;
}

const char *driver_kind_name(enum driver_kind kind)
{
    return kind == DRIVER_VERBS ? "verbs" : kind == DRIVER_LIBFABRIC ? "libfabric" : "tcp";
}
