#include "driver/keys.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

static int compare_memories(const void *left, const void *right)
{
    const struct driver_memory *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

int keys_add(struct keys *keys, const struct driver_range *range, struct driver_memory **result,
             struct reason *why)
{
    struct driver_memory *memory = malloc(sizeof(*memory));
    if (memory)
        *memory = (struct driver_memory){*range, ++keys->last};
    if (!memory || !tsearch(memory, &keys->memories, compare_memories)) {
        free(memory);
        return fail(why, -ENOMEM, "out of memory");
    }
    *result = memory;
    return 0;
}

void keys_remove(struct keys *keys, struct driver_memory *memory)
{
    tdelete(memory, &keys->memories, compare_memories);
    free(memory);
}

const struct driver_memory *keys_find(const struct keys *keys, uint64_t key, uint64_t address,
                                      uint64_t length)
{
    struct driver_memory **found =
        tfind(&(struct driver_memory){.key = key}, &keys->memories, compare_memories);
    return found && length > 0 &&
                   range_fits(address - (uintptr_t)(*found)->range.base, length, (*found)->range.length)
               ? *found
               : NULL;
}
