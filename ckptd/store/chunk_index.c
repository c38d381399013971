#include "ckptd/store/chunk_index.h"

#include <stdlib.h>

#define CAPACITY_FIRST 1024

static struct chunk *slot_for(const struct chunk_index *index, const uint64_t hash[2])
{
    for (size_t at = hash[0];; at++) {
        struct chunk *slot = &index->slots[at & (index->capacity - 1)];
        if (slot->bytes == 0 || (slot->hash[0] == hash[0] && slot->hash[1] == hash[1]))
            return slot;
    }
}

struct chunk *chunk_index_find(const struct chunk_index *index, const uint64_t hash[2])
{
    struct chunk *slot = index->count > 0 ? slot_for(index, hash) : NULL;
    return slot && slot->bytes > 0 ? slot : NULL;
}

bool chunk_index_add(struct chunk_index *index, const struct chunk *chunk)
{
    if (4 * (index->count + 1) > 3 * index->capacity) {
        struct chunk_index larger = {NULL, max_u64(2 * index->capacity, CAPACITY_FIRST), index->count};
        if (!(larger.slots = calloc(larger.capacity, sizeof(*larger.slots))))
            return false;
        for (size_t i = 0; i < index->capacity; i++)
            if (index->slots[i].bytes > 0)
                *slot_for(&larger, index->slots[i].hash) = index->slots[i];
        free(index->slots);
        *index = larger;
    }
    struct chunk *slot = slot_for(index, chunk->hash);
    index->count += slot->bytes == 0;
    *slot = *chunk;
    return true;
}

void chunk_index_free(struct chunk_index *index)
{
    free(index->slots);
    *index = (struct chunk_index){0};
}
