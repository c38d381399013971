#include "libclient/core/extents.h"

#include "libclient/core/pool.h"

#define ARENA_MIN (64 * MIB)

static unsigned class_of(uint64_t length)
{
    return 63 - (unsigned)__builtin_clzl(length);
}

static void mark_free(struct extents *set, struct extent *extent)
{
    /* At the front, so that memory which is still in cache is used again first. */
    list_append(set->classes[class_of(extent->length)].next, &extent->in_class);
}

/* Makes a free extent behind `previous`. */
static bool add_extent(struct extents *set, struct extent_arena *arena, struct list *previous,
                       uint64_t address, uint64_t length)
{
    struct extent *extent = pool_alloc(sizeof(*extent));
    if (extent) {
        *extent = (struct extent){.arena = arena, .address = address, .length = length};
        list_append(previous->next, &extent->in_arena);
        mark_free(set, extent);
    }
    return extent;
}

uint64_t extents_next_arena_length(const struct extents *set, uint64_t needed)
{
    return round_up(max_u64(max_u64(needed, ARENA_MIN), set->total_length / 2), 2 * MIB);
}

bool extents_add_arena(struct extents *set, struct extent_arena *arena)
{
    for (unsigned i = 0; set->total_length == 0 && i < EXTENT_CLASSES; i++)
        list_init(&set->classes[i]);
    list_init(&arena->extents);
    if (!add_extent(set, arena, &arena->extents, arena->address, arena->length))
        return false;
    set->total_length += arena->length;
    return true;
}

struct extent *extents_take(struct extents *set, uint64_t length)
{
    /* Looks at the first of each class. In any class above the length's own, that one fits. */
    for (unsigned i = class_of(length); set->total_length > 0 && i < EXTENT_CLASSES; i++) {
        struct extent *extent = CONTAINER_OF(set->classes[i].next, struct extent, in_class);
        if (list_is_empty(&set->classes[i]) || extent->length < length)
            continue;
        list_detach(&extent->in_class);
        if (extent->length > length && add_extent(set, extent->arena, &extent->in_arena,
                                                  extent->address + length, extent->length - length))
            extent->length = length;
        return extent;
    }
    return NULL;
}

static void absorb_if_free(struct extent *extent, struct list *node)
{
    if (node == &extent->arena->extents)
        return;
    struct extent *neighbour = CONTAINER_OF(node, struct extent, in_arena);
    if (list_is_empty(&neighbour->in_class))
        return;
    extent->address = min_u64(extent->address, neighbour->address);
    extent->length += neighbour->length;
    list_remove(&neighbour->in_class);
    list_remove(&neighbour->in_arena);
    pool_free(neighbour, sizeof(*neighbour));
}

static bool has_spare_arena(const struct extents *set)
{
    const struct list *class = &set->classes[class_of(ARENA_MIN)];
    for (const struct list *node = class->next; node != class; node = node->next) {
        const struct extent *extent = CONTAINER_OF(node, struct extent, in_class);
        if (extent->length == extent->arena->length)
            return true;
    }
    return false;
}

struct extent_arena *extents_give_back(struct extents *set, struct extent *extent)
{
    absorb_if_free(extent, extent->in_arena.previous);
    absorb_if_free(extent, extent->in_arena.next);
    struct extent_arena *arena = extent->arena;
    if (extent->length < arena->length || (arena->length == ARENA_MIN && !has_spare_arena(set))) {
        mark_free(set, extent);
        return NULL;
    }
    set->total_length -= arena->length;
    pool_free(extent, sizeof(*extent));
    return arena;
}
