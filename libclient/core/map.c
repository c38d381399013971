#include "libclient/core/map.h"

#include "libclient/core/pool.h"

#include <errno.h>

static size_t home_of(const struct map *map, uint64_t key)
{
    return (key * 0x9e3779b97f4a7c15ULL >> 32) & (map->capacity - 1);
}

/* The key's slot, or the empty one where it would go. */
static struct map_slot *slot_for(const struct map *map, uint64_t key)
{
    size_t at = home_of(map, key);
    while (map->slots[at].key != 0 && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static int grow(struct map *map)
{
    struct map larger = {.capacity = map->capacity ? 2 * map->capacity : 8, .count = map->count};
    larger.slots = pool_alloc_zeroed(larger.capacity * sizeof(*larger.slots));
    if (!larger.slots)
        return -ENOMEM;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key != 0)
            *slot_for(&larger, map->slots[i].key) = map->slots[i];
    map_clear(map);
    *map = larger;
    return 0;
}

int map_add(struct map *map, uint64_t key, void *value)
{
    if (2 * (map->count + 1) > map->capacity && grow(map) < 0)
        return -ENOMEM;
    *slot_for(map, key) = (struct map_slot){key, value};
    map->count++;
    return 0;
}

void *map_find(const struct map *map, uint64_t key)
{
    return map->count == 0 ? NULL : slot_for(map, key)->value;
}

void map_remove(struct map *map, uint64_t key)
{
    if (map->count == 0)
        return;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot_for(map, key) - map->slots);
    if (map->slots[hole].key == 0)
        return;
    /* Move later entries back into the hole, so that no search ends there too early. */
    for (size_t at = (hole + 1) & mask; map->slots[at].key != 0; at = (at + 1) & mask) {
        size_t from_home = (at - home_of(map, map->slots[at].key)) & mask;
        if (from_home >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole] = (struct map_slot){0};
    map->count--;
}

void map_clear(struct map *map)
{
    pool_free(map->slots, map->capacity * sizeof(*map->slots));
    *map = (struct map){0};
}
