#include "libclient/io/plan.h"

#include <string.h>

/* A file system's block is often far less than it takes to pay for a cycle, so we take a multiple. */
#define STRIPE_DEFAULT_MIN MIB
#define STRIPE_MIN 512
#define STRIPE_MAX (1024 * GIB)
#define BUFFER_MIN KIB
#define BUFFER_MAX GIB
#define BUFFER_DEFAULT_STRIPES 3
#define BUFFER_DEFAULT_MAX (64 * MIB)
#define SLOTS_MAX 64
#define AGGREGATORS_PER_NODE 4

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return min_u64(max_u64(value, least), most);
}

struct belay_file_hints plan_resolve_hints(const struct belay_file_hints *wanted, uint64_t block_size,
                                           uint32_t members)
{
    struct belay_file_hints hints = wanted ? *wanted : (struct belay_file_hints){0};
    block_size = max_u64(block_size, 1);
    if (hints.stripe_size == 0)
        hints.stripe_size = ((STRIPE_DEFAULT_MIN - 1) / block_size + 1) * block_size;
    hints.stripe_size = clamp(hints.stripe_size, STRIPE_MIN, STRIPE_MAX);
    if (hints.buffer_size == 0)
        hints.buffer_size = min_u64(BUFFER_DEFAULT_STRIPES * max_u64(hints.stripe_size, STRIPE_DEFAULT_MIN),
                                    BUFFER_DEFAULT_MAX);
    hints.buffer_size = clamp(hints.buffer_size, BUFFER_MIN, BUFFER_MAX);
    hints.groups = (uint32_t)clamp(hints.groups, 1, members);
    if (hints.aggregators > 0)
        hints.aggregators = (uint32_t)clamp(hints.aggregators, hints.groups, members);
    return hints;
}

/* Where part `index` begins, when `total` things are cut into `parts`. */
static uint32_t boundary(uint32_t index, uint32_t total, uint32_t parts)
{
    return (uint32_t)(((uint64_t)index * total + parts - 1) / parts);
}

static uint32_t node_limit(const struct summary *summaries, uint32_t members)
{
    uint32_t limit = 0;
    for (uint32_t i = 0; i < members; i++)
        limit = (uint32_t)max_u64(limit, summaries[i].node + 1);
    return limit;
}

size_t plan_room_bytes(const struct summary *summaries, uint32_t members)
{
    return ((size_t)members + node_limit(summaries, members)) * sizeof(uint32_t);
}

/* Takes the first member on each node, then the second on each, and so on. `wanted` is 0 for the default. */
static void choose_aggregators(struct plan *plan, const struct summary *summaries, uint32_t wanted,
                               uint32_t *seen, uint32_t nodes)
{
    uint64_t rounds = wanted > 0 ? wanted : AGGREGATORS_PER_NODE, most = wanted > 0 ? wanted : UINT32_MAX;
    for (uint32_t round = 0; round < rounds && plan->aggregator_count < most; round++) {
        memset(seen, 0, nodes * sizeof(*seen));
        for (uint32_t member = plan->first_member; member < plan->end_member; member++)
            if (seen[summaries[member].node]++ == round && plan->aggregator_count < most)
                plan->aggregators[plan->aggregator_count++] = member;
    }
}

void plan_make(struct plan *plan, const struct belay_file_hints *hints, const struct summary *summaries,
               uint32_t members, uint32_t me, uint32_t *room)
{
    uint32_t groups = hints->groups, group = (uint32_t)((uint64_t)me * groups / members);
    uint64_t window = min_u64(hints->stripe_size, hints->buffer_size / 2);
    *plan = (struct plan){.stripe = hints->stripe_size,
                          .window = window,
                          .slots = (uint32_t)min_u64(hints->buffer_size / window, SLOTS_MAX),
                          .first_member = boundary(group, members, groups),
                          .end_member = boundary(group + 1, members, groups),
                          .my_turn = NOT_AN_AGGREGATOR,
                          .aggregators = room};
    /* Each group has one, and the rest are shared out by the members that are left. */
    uint64_t rest = hints->aggregators - groups, left = max_u64(members - groups, 1);
    uint64_t extra =
        (plan->end_member - group - 1) * rest / left - (plan->first_member - group) * rest / left;
    uint32_t wanted = hints->aggregators > 0 ? 1 + (uint32_t)extra : 0;
    choose_aggregators(plan, summaries, wanted, room + members, node_limit(summaries, members));
    for (uint32_t turn = 0; turn < plan->aggregator_count; turn++)
        plan->my_turn = plan->aggregators[turn] == me ? turn : plan->my_turn;
}

struct window plan_window_at(const struct plan *plan, int64_t position)
{
    uint64_t in_stripe = (uint64_t)position % plan->stripe, start = in_stripe - in_stripe % plan->window;
    int64_t stripe_start = position - (int64_t)in_stripe;
    return (struct window){stripe_start + (int64_t)start,
                           stripe_start + (int64_t)min_u64(start + plan->window, plan->stripe)};
}

int64_t plan_next_position(const struct plan *plan, int64_t position, uint32_t turn)
{
    uint64_t stripe = (uint64_t)position / plan->stripe, count = plan->aggregator_count;
    uint64_t ahead = (turn + count - stripe % count) % count;
    return ahead == 0 ? position : (int64_t)((stripe + ahead) * plan->stripe);
}

bool plan_connects(const struct plan *plan, const struct summary *member, uint32_t turn)
{
    return plan_next_position(plan, member->low, turn) < member->high;
}
