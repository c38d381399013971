/* Handing out ranges of arenas. It never touches them, and keeps its books in pool memory. */
#pragma once

#include "proto/base/list.h"

#define EXTENT_CLASSES 64

struct extent_arena {
    struct list extents; /* in address order, with no gap */
    uint64_t address;
    uint64_t length;
};

struct extent {
    struct list in_arena;
    struct list in_class; /* empty while it is taken */
    struct extent_arena *arena;
    uint64_t address;
    uint64_t length;
};

/* All zeros is an empty set. */
struct extents {
    struct list classes[EXTENT_CLASSES]; /* free extents of at least 2^class bytes */
    uint64_t total_length;
};

/* How long the next arena should be. They grow with the set, so that their number stays small. */
uint64_t extents_next_arena_length(const struct extents *set, uint64_t needed);
/* Returns false for lack of memory. */
bool extents_add_arena(struct extents *set, struct extent_arena *arena);

/* Returns NULL if no free extent is that long. */
struct extent *extents_take(struct extents *set, uint64_t length);
/* Returns its arena if that has become wholly free, and has left the set. One small arena stays, so that
 * taking and giving back in a loop makes no system call. */
struct extent_arena *extents_give_back(struct extents *set, struct extent *extent);
