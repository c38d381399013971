#include "tools/belay/supervisor/placement.h"

#include "tools/belay/cli.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <string.h>

/* What the options fix for a node, or 0. A restart keeps the pattern of a binding, and not its count. */
static uint32_t slots_by_option(const struct node *node)
{
    const struct binding_policy *given = &start.launch->given.settings.binding;
    return start.launch->per_node > 0 ? start.launch->per_node
                                      : given->per_object * node->hello.objects[given->map];
}

static uint32_t slots_by_cpus(const struct node *node)
{
    const struct binding_policy *policy = &start.launch->manifest.settings.binding;
    uint32_t cpus = node->hello.objects[policy->counts_hwthreads ? OBJECT_HWTHREAD : OBJECT_CORE];
    return (uint32_t)max_u64(cpus / max_u64(policy->width, 1), 1);
}

/* A node is a daemon: two names for one add their slots up. Returns whether the user gave any. */
static bool count_slots(uint32_t *slots)
{
    bool any_given = false;
    for (size_t i = 0; i < nodes.called_count; i++)
        any_given |= nodes.called[i].host.has_slots;
    struct map firsts = {0};
    for (size_t i = 0; i < nodes.called_count; i++) {
        const struct node *node = &nodes.called[i];
        size_t known = firsts.count, *entry = map_enter(&firsts, KEY_OF(node->hello.card.id), sizeof(*entry));
        size_t first = *entry = firsts.count > known ? i : *entry;
        slots[first] = slots_by_option(node) > 0 ? slots_by_option(node)
                       : any_given               ? slots[first] + node->host.slots
                                                 : slots_by_cpus(node);
    }
    map_clear(&firsts);
    return any_given || slots_by_option(nodes.called) > 0;
}

/* Each node takes whole runs of tied ranks: as many as come nearest to its share, and none beyond its
 * `slots`, if any. */
static int keep_ties(const uint32_t *slots, uint32_t *ranks, struct reason *why)
{
    const struct manifest *manifest = &start.launch->manifest;
    uint32_t given = 0, due = 0;
    for (size_t i = 0; i < nodes.called_count; i++) {
        uint32_t first = given, end;
        for (due += ranks[i]; given < manifest->job.size; given = end) {
            end = ties_end(&manifest->ties, given);
            if (slots ? end - first > slots[i] : given + end > 2 * due)
                break;
        }
        ranks[i] = given - first;
    }
    if (given == manifest->job.size)
        return 0;
    while (given > 0 && ties_end(&manifest->ties, given) == given + 1)
        given--;
    while (ties_hold(&manifest->ties, given))
        given--;
    return fail(
        why, -ENOSPC,
        "ranks %u to %u share memory and must be on one node, and these hosts' slots leave no room for that",
        given, ties_end(&manifest->ties, given) - 1);
}

/* A job that has lost a node does better on too few slots than not at all. */
static int check_limits(const uint32_t *slots, const uint32_t *ranks, struct reason *why)
{
    const struct launch *launch = start.launch;
    for (size_t i = 0; i < nodes.called_count && launch->recoveries == 0; i++) {
        const struct node *node = &nodes.called[i];
        uint32_t most = launch->keeps_to_slots || slots_by_option(node) > 0 ? slots[i] : node->host.ranks_max;
        if (most > 0 && ranks[i] > most)
            return fail(why, -ENOSPC,
                        "%s would get %u ranks, and may have %u; give more hosts or a smaller -n",
                        node->host.name[0] == '\0' ? "this host" : node->host.name, ranks[i], most);
    }
    return 0;
}

int placement_make(struct layout *layout, struct reason *why)
{
    uint32_t *slots = or_exit(calloc(2 * nodes.called_count, sizeof(*slots))),
             *ranks = slots + nodes.called_count;
    uint32_t *size = &start.launch->manifest.job.size;
    bool fills = count_slots(slots) && !start.launch->is_spread;
    uint64_t total = 0;
    for (size_t i = 0; i < nodes.called_count; i++)
        total += slots[i];
    if (*size == 0)
        *size = (uint32_t)min_u64(total, JOB_RANKS_MAX);
    hosts_share(slots, nodes.called_count, fills, *size, ranks);
    bool has_ties = memcmp(start.launch->manifest.ties.bits, &(struct rank_ties){0},
                           sizeof(start.launch->manifest.ties.bits)) != 0;
    int error = has_ties ? keep_ties(fills && *size <= total && start.launch->recoveries == 0 ? slots : NULL,
                                     ranks, why)
                         : 0;
    error = error < 0 ? error : check_limits(slots, ranks, why);
    nodes.placed = or_exit(calloc(nodes.called_count, sizeof(void *)));
    for (uint32_t i = 0, first_rank = 0; i < nodes.called_count && error == 0; first_rank += ranks[i++]) {
        struct node *node = &nodes.called[i];
        if (ranks[i] == 0)
            continue;
        node->index = nodes.count++;
        nodes.placed[node->index] = node;
        layout->nodes[node->index] = (struct layout_node){node->hello.card, first_rank, ranks[i], ""};
        copy_text(layout->nodes[node->index].name, NODE_NAME_MAX, node->host.name);
    }
    layout->node_count = nodes.count;
    free(slots);
    return error;
}

static struct node *node_at(uint32_t index, struct node *visitor)
{
    return visitor && visitor->index == index ? visitor : nodes.placed[index];
}

void placement_find_neighbours(struct node *visitor)
{
    struct map machines = {0}, last_of_boot = {0};
    for (uint32_t i = 0; i < nodes.count; i++) {
        struct node *node = node_at(i, visitor);
        struct channel_place *sum = map_enter(&machines, KEY_OF(node->hello.machine), sizeof(*sum));
        node->place = (struct channel_place){i, .machine_ranks_before = sum->machine_ranks};
        sum->machine_nodes++;
        sum->machine_ranks += nodes.layout->nodes[i].rank_count;
        struct node **last = map_enter(&last_of_boot, KEY_OF(node->hello.boot), sizeof(void *));
        node->turn.before = i == 0 ? NULL : *last ? *last : node_at(0, visitor);
        node->turn.after = NULL;
        if (*last)
            (*last)->turn.after = node;
        *last = node;
    }
    for (uint32_t i = 0; i < nodes.count; i++) {
        struct node *node = node_at(i, visitor);
        const struct channel_place *sum = map_find(&machines, KEY_OF(node->hello.machine));
        node->place.machine_nodes = sum->machine_nodes;
        node->place.machine_ranks = sum->machine_ranks;
    }
    map_clear(&machines);
    map_clear(&last_of_boot);
}
