#include "tools/belay/supervisor/parts.h"

#include "tools/belay/supervisor/deal.h"

/* Nodes that shared a host shared their scratch files (ckptd/files/plan/scratch.c). */
static void send_parts(struct node *node, const struct manifest *manifest, struct deal *deal)
{
    const struct hand *hand = &deal->of_nodes[node->index];
    uint64_t last_host = node->hello.host;
    deal_from_host(deal, node->index, last_host);
    for (size_t i = 0, own = hand->count; i < own; i++) {
        uint64_t host = manifest->parts[hand->places[i]].host;
        if (host != 0 && host != last_host && host != node->hello.host)
            deal_from_host(deal, node->index, last_host = host);
    }
    struct bytes body = {0};
    deal_copy(deal, node->index, manifest->parts, sizeof(*manifest->parts), &body);
    node_send(node, CHANNEL_PARTS, (int)manifest->job.generation, body.data, body.end);
    bytes_free(&body);
}

void parts_send(const struct launch *launch, const struct node *only)
{
    const struct manifest *manifest = &launch->manifest;
    struct deal deal = deal_begin();
    for (size_t i = 0; i < manifest->part_count; i++) {
        const struct manifest_part *part = &manifest->parts[i];
        deal_item(&deal, i, part->first_rank, part->end_rank, part->host);
    }
    for (uint32_t node = 0; node < nodes.count; node++)
        if (!only || nodes.placed[node] == only)
            send_parts(nodes.placed[node], manifest, &deal);
    deal_end(&deal);
}
