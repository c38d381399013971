/* A hash map from non-zero 64-bit keys to pointers, in pool memory. All zeros is an empty map. */
#pragma once

#include "proto/base/macros.h"

struct map_slot {
    uint64_t key; /* 0 if empty */
    void *value;
};

struct map {
    struct map_slot *slots;
    size_t capacity;
    size_t count;
};

/* The key must not be there yet. Returns 0 or -ENOMEM. */
int map_add(struct map *map, uint64_t key, void *value);
void *map_find(const struct map *map, uint64_t key);
void map_remove(struct map *map, uint64_t key);
void map_clear(struct map *map);
