/* Teams, which are what algorithms run on, and how a group's members are spread over nodes. */
#pragma once

#include "proto/base/macros.h"

struct team {
    uint32_t size, me;
    const uint32_t *ranks;
    /* If not 0, one more than an index whose rank `stand_in` replaces. */
    uint32_t replaced, stand_in;
};

static inline uint32_t team_rank(const struct team *team, uint32_t index)
{
    return unlikely(index + 1 == team->replaced) ? team->stand_in : team->ranks[index];
}

/* `distance` is at most the size. */
static inline uint32_t team_after(const struct team *team, uint32_t index, uint32_t distance)
{
    return index + distance - (index + distance >= team->size ? team->size : 0);
}

static inline uint32_t team_before(const struct team *team, uint32_t index, uint32_t distance)
{
    return team_after(team, index, team->size - distance);
}

struct member_place {
    uint32_t node;  /* an index among the leaders */
    uint32_t index; /* on that node */
};

/* Every member must use the same for a collective. It need not be true: only speed depends on that. */
struct layout {
    struct team node;     /* the members on this one's node */
    struct team leaders;  /* the first member on each; `me` is this node's */
    bool is_crowded;      /* some node has more ranks than CPUs */
    bool has_slow_attach; /* on some node */
    /* These are NULL in a layout that takes every member to have a node to itself. */
    struct member_place *places;
    uint32_t *by_node; /* the members' indexes, a node at a time */
    uint32_t position; /* this member's, in that */
};

/* What each member says of itself: its node's number, with those of these that hold there. */
#define LAYOUT_CROWDED 0x40000000u
#define LAYOUT_SLOW_ATTACH 0x20000000u

void layout_assume_apart(struct layout *layout, const struct team *all);
/* Returns false for lack of memory. */
bool layout_build(struct layout *layout, const struct team *all, const uint32_t *reports);
void layout_release(struct layout *layout, uint32_t members);

/* The two levels of a tree with this root, which heads its own node. */
struct levels {
    struct team across;
    uint32_t root_node;
    uint32_t head; /* of this node, as an index there */
};

static inline struct levels layout_levels(const struct layout *layout, const struct team *all, uint32_t root)
{
    struct member_place place = layout->places ? layout->places[root] : (struct member_place){root, 0};
    struct levels levels = {layout->leaders, place.node, place.node == layout->leaders.me ? place.index : 0};
    levels.across.replaced = place.node + 1;
    levels.across.stand_in = all->ranks[root];
    return levels;
}
