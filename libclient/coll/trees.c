/* Barrier, and the collectives that move data to or from a root. */
#include "libclient/coll/algorithms.h"

#define PIPELINE_SEGMENT (512 * KIB)
#define STAGED_MIN (32 * KIB)
#define ROOT_SEGMENTS_AHEAD 8
/* Beyond these, forwarding others' blocks costs more than the root saves. */
#define BINOMIAL_BLOCK_MAX KIB
#define BINOMIAL_MEMBERS_MIN 9

enum shape {
    SHAPE_FLAT, /* for ranks that take turns on CPUs, where each level costs a turn */
    SHAPE_BINOMIAL,
    SHAPE_BINARY, /* for pipelines, which run at the pace of the busiest member */
};

/* Positions count from the root. */
struct tree {
    const struct team *team;
    uint32_t root, position;
    enum shape shape;
};

static struct tree tree_of(const struct team *team, uint32_t root, enum shape shape)
{
    return (struct tree){team, root, team_before(team, team->me, root), shape};
}

static uint32_t rank_at(const struct tree *tree, uint32_t position)
{
    return team_rank(tree->team, team_after(tree->team, tree->root, position));
}

static uint32_t parent_rank(const struct tree *tree)
{
    uint32_t at = tree->position;
    return rank_at(tree, tree->shape == SHAPE_FLAT     ? 0
                         : tree->shape == SHAPE_BINARY ? (at - 1) / 2
                                                       : at & (at - 1));
}

/* In a binomial tree, the number of positions from this one on that are in its subtree. */
static uint32_t subtree_size(const struct tree *tree, uint32_t position)
{
    uint32_t rest = tree->team->size - position;
    return position == 0 ? rest : (uint32_t)min_u64(position & -position, rest);
}

static uint32_t child_count(const struct tree *tree)
{
    uint32_t at = tree->position, size = tree->team->size;
    if (tree->shape == SHAPE_FLAT)
        return at == 0 ? size - 1 : 0;
    if (tree->shape == SHAPE_BINARY)
        return (2 * at + 1 < size) + (2 * at + 2 < size);
    uint32_t below = subtree_size(tree, at) - 1;
    return below == 0 ? 0 : 32 - (uint32_t)__builtin_clz(below);
}

/* Those with the largest subtrees come last. */
static uint32_t child_position(const struct tree *tree, uint32_t child)
{
    return tree->shape == SHAPE_BINOMIAL ? tree->position + (1U << child) : 2 * tree->position + 1 + child;
}

static void send_down(struct schedule *schedule, const struct tree *tree, const char *bytes, size_t length)
{
    for (uint32_t child = child_count(tree); child-- > 0;)
        schedule_send(schedule, rank_at(tree, child_position(tree, child)), bytes, length);
}

static void pass_down(struct schedule *schedule, const struct tree *tree, char *bytes, size_t length)
{
    if (tree->position != 0) {
        schedule_receive(schedule, parent_rank(tree), bytes, length);
        schedule_wait(schedule);
    }
    send_down(schedule, tree, bytes, length);
}

static void disseminate(struct schedule *schedule, const struct team *team)
{
    for (uint32_t distance = 1; distance < team->size; distance *= 2) {
        schedule_send(schedule, team_rank(team, team_after(team, team->me, distance)), NULL, 0);
        schedule_receive(schedule, team_rank(team, team_before(team, team->me, distance)), NULL, 0);
        schedule_wait(schedule);
    }
}

void compile_barrier(struct schedule *schedule, const struct company *company)
{
    const struct layout *layout = company->layout;
    schedule->keeps_empty_messages = true;
    if (company->all->size <= 2 || (layout->leaders.size == 1 && !layout->is_crowded)) {
        disseminate(schedule, company->all);
        return;
    }
    struct tree node = tree_of(&layout->node, 0, layout->is_crowded ? SHAPE_FLAT : SHAPE_BINOMIAL);
    for (uint32_t child = 0; child < child_count(&node); child++)
        schedule_receive(schedule, rank_at(&node, child_position(&node, child)), NULL, 0);
    schedule_wait(schedule);
    if (node.position != 0)
        schedule_send(schedule, parent_rank(&node), NULL, 0);
    else
        disseminate(schedule, &layout->leaders);
    pass_down(schedule, &node, NULL, 0);
}

/* How a node's head hands a buffer to the others there. */
struct handout {
    struct tree tree;
    bool is_staged;
    uint8_t result_flags;
    char *stages[2]; /* the head's: it fills one while the other is read */
};

static struct handout handout_of(struct schedule *schedule, const struct layout *layout, uint32_t head,
                                 size_t length, size_t segment)
{
    bool is_staged = layout->node.size > 2 && length >= STAGED_MIN;
    struct handout handout = {
        tree_of(&layout->node, head, is_staged || layout->is_crowded ? SHAPE_FLAT : SHAPE_BINOMIAL),
        is_staged, .result_flags = flags_for_result(length)};
    for (int i = 0; is_staged && layout->node.me == head && i < (segment < length ? 2 : 1); i++)
        handout.stages[i] = schedule_shared_scratch(schedule, segment);
    return handout;
}

static void hand_out(struct schedule *schedule, const struct handout *handout, size_t turn, char *bytes,
                     size_t length)
{
    if (!handout->is_staged) {
        pass_down(schedule, &handout->tree, bytes, length);
    } else if (handout->tree.position == 0) {
        const char *staged =
            schedule_stage(schedule, rank_at(&handout->tree, 1), bytes, handout->stages[turn % 2], length);
        if (turn > 0)
            schedule_wait(schedule);
        schedule->flags = STEP_STAGED;
        send_down(schedule, &handout->tree, staged, length);
    } else {
        schedule->flags = STEP_STAGED | handout->result_flags;
        pass_down(schedule, &handout->tree, bytes, length);
    }
    schedule->flags = 0;
}

void compile_bcast_on_node(struct schedule *schedule, const struct layout *layout, char *buffer,
                           size_t length)
{
    struct handout handout = handout_of(schedule, layout, 0, length, length);
    hand_out(schedule, &handout, 0, buffer, length);
}

void compile_bcast(struct schedule *schedule, const struct company *company, uint32_t root, char *buffer,
                   size_t length)
{
    struct levels levels = layout_levels(company->layout, company->all, root);
    size_t segment = company->all->size <= 2 ? length : schedule_segment(length, PIPELINE_SEGMENT, 1);
    struct tree across =
        tree_of(&levels.across, levels.root_node, segment < length ? SHAPE_BINARY : SHAPE_BINOMIAL);
    struct handout handout = handout_of(schedule, company->layout, levels.head, length, segment);
    /* A member forwards each segment while it receives the next. */
    for (size_t at = 0, turn = 0; at < length; at += segment, turn++) {
        size_t part = min_u64(segment, length - at);
        if (handout.tree.position == 0)
            pass_down(schedule, &across, buffer + at, part);
        hand_out(schedule, &handout, turn, buffer + at, part);
        if ((turn + 1) % ROOT_SEGMENTS_AHEAD == 0)
            schedule_wait(schedule);
    }
}

static bool suits_binomial(const struct team *all, size_t length, bool is_regular)
{
    return is_regular && length <= BINOMIAL_BLOCK_MAX && all->size >= BINOMIAL_MEMBERS_MIN;
}

void compile_gather(struct schedule *schedule, const struct team *all, uint32_t root, const char *mine,
                    size_t length, const struct blocks *whole, bool is_regular)
{
    struct tree tree =
        tree_of(all, root, suits_binomial(all, length, is_regular) ? SHAPE_BINOMIAL : SHAPE_FLAT);
    if (all->me != root && child_count(&tree) == 0) {
        schedule_send(schedule, parent_rank(&tree), mine, length);
        return;
    }
    if (tree.shape == SHAPE_FLAT) {
        for (uint32_t i = 0; i < all->size; i++)
            if (i != root)
                schedule_receive(schedule, all->ranks[i], block_at(whole, i), block_length(whole, i));
        schedule_copy(schedule, mine, block_at(whole, root), length);
        return;
    }
    size_t held = subtree_size(&tree, tree.position) * length;
    char *subtree = schedule_scratch(schedule, held);
    for (uint32_t child = 0; child < child_count(&tree); child++) {
        uint32_t position = child_position(&tree, child);
        schedule_receive(schedule, rank_at(&tree, position), subtree + (position - tree.position) * length,
                         subtree_size(&tree, position) * length);
    }
    schedule_copy(schedule, mine, subtree, length);
    schedule_wait(schedule);
    if (all->me != root) {
        schedule_send(schedule, parent_rank(&tree), subtree, held);
        return;
    }
    size_t before = root * length;
    schedule_copy(schedule, subtree, whole->base + before, held - before);
    schedule_copy(schedule, subtree + held - before, whole->base, before);
}

void compile_scatter(struct schedule *schedule, const struct team *all, uint32_t root, char *mine,
                     size_t length, const struct blocks *whole, bool is_regular)
{
    struct tree tree =
        tree_of(all, root, suits_binomial(all, length, is_regular) ? SHAPE_BINOMIAL : SHAPE_FLAT);
    if (all->me != root && child_count(&tree) == 0) {
        schedule_receive(schedule, parent_rank(&tree), mine, length);
        return;
    }
    if (tree.shape == SHAPE_FLAT) {
        for (uint32_t i = 0; i < all->size; i++)
            if (i != root)
                schedule_send(schedule, all->ranks[i], block_at(whole, i), block_length(whole, i));
        schedule_copy(schedule, block_at(whole, root), mine, block_length(whole, root));
        return;
    }
    size_t held = subtree_size(&tree, tree.position) * length, before = root * length;
    char *subtree = schedule_scratch(schedule, held);
    if (all->me == root) {
        schedule_copy(schedule, whole->base + before, subtree, held - before);
        schedule_copy(schedule, whole->base, subtree + held - before, before);
    } else {
        schedule_receive(schedule, parent_rank(&tree), subtree, held);
        schedule_wait(schedule);
    }
    for (uint32_t child = child_count(&tree); child-- > 0;) {
        uint32_t position = child_position(&tree, child);
        schedule_send(schedule, rank_at(&tree, position), subtree + (position - tree.position) * length,
                      subtree_size(&tree, position) * length);
    }
    schedule_copy(schedule, all->me == root ? block_at(whole, root) : subtree, mine, length);
}
