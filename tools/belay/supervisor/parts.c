#include "tools/belay/supervisor/parts.h"

#include "tools/belay/cli.h"

/* The places of some parts in the manifest. */
struct choice {
    size_t *list, count;
};

static int compare_places(const void *left, const void *right)
{
    return (*(const size_t *)left > *(const size_t *)right) -
           (*(const size_t *)left < *(const size_t *)right);
}

static void add_lists_of_host(struct choice *choice, const struct map *lists, uint64_t host)
{
    const struct choice *found = map_find(lists, KEY_OF(host));
    for (size_t i = 0; found && i < found->count; i++)
        ARRAY_ADD(choice->list, choice->count) = found->list[i];
}

/* Nodes that shared a host shared their scratch files (ckptd/files/plan/scratch.c). */
static void send_choice(struct node *node, const struct manifest *manifest, struct choice *choice,
                        const struct map *lists)
{
    uint64_t last_host = node->hello.host;
    add_lists_of_host(choice, lists, last_host);
    for (size_t i = 0, own = choice->count; i < own; i++) {
        uint64_t host = manifest->parts[choice->list[i]].host;
        if (host != 0 && host != last_host && host != node->hello.host)
            add_lists_of_host(choice, lists, last_host = host);
    }
    if (choice->count > 0)
        qsort(choice->list, choice->count, sizeof(*choice->list), compare_places);
    struct bytes body = {0};
    for (size_t i = 0; i < choice->count; i++)
        if (i == 0 || choice->list[i] != choice->list[i - 1])
            bytes_append(&body, &manifest->parts[choice->list[i]], sizeof(*manifest->parts));
    node_send(node, CHANNEL_PARTS, (int)manifest->job.generation, body.data, body.end);
    bytes_free(&body);
}

static void free_choice(const void *host, void *choice, void *context)
{
    (void)host, (void)context;
    free(((struct choice *)choice)->list);
}

void parts_send(const struct launch *launch, const struct node *only)
{
    const struct manifest *manifest = &launch->manifest;
    struct choice *choices = or_exit(calloc(nodes.count, sizeof(*choices)));
    struct map lists = {0}; /* of scratch files, by host */
    for (size_t i = 0; i < manifest->part_count; i++) {
        const struct manifest_part *part = &manifest->parts[i];
        for (uint32_t node = layout_node_of(nodes.layout, part->first_rank);
             node < nodes.count && nodes.layout->nodes[node].first_rank < part->end_rank; node++)
            ARRAY_ADD(choices[node].list, choices[node].count) = i;
        struct choice *of_host =
            part->host == 0 ? NULL : map_enter(&lists, KEY_OF(part->host), sizeof(*of_host));
        if (of_host)
            ARRAY_ADD(of_host->list, of_host->count) = i;
    }
    for (uint32_t node = 0; node < nodes.count; node++) {
        if (!only || nodes.placed[node] == only)
            send_choice(nodes.placed[node], manifest, &choices[node], &lists);
        free(choices[node].list);
    }
    map_visit(&lists, free_choice, NULL);
    map_clear(&lists);
    free(choices);
}
