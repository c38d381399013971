#include "daemon/engine/state.h"

#include <search.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

struct engine engine = {.ports = {&engine.ports, &engine.ports}, .rails = {&engine.rails, &engine.rails}};
_Thread_local bool engine_has_served_rank;

static void *or_exit(void *memory)
{
    if (!memory) {
        fputs("belayd: out of memory\n", stderr);
        _Exit(1);
    }
    return memory;
}

void *engine_allocate(size_t size)
{
    return or_exit(calloc(1, size));
}

void *engine_allocate_aligned(size_t size, size_t alignment)
{
    return or_exit(aligned_alloc(alignment, size));
}

void engine_index(void *item, void **tree, int (*compare)(const void *, const void *))
{
    or_exit(tsearch(item, tree, compare));
}

void *engine_find(const void *key, void *const *tree, int (*compare)(const void *, const void *))
{
    void **found = tfind(key, tree, compare);
    return found ? *found : NULL;
}

int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

uint64_t engine_digest(const void *bytes, size_t length)
{
    uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((unsigned char *)digest, sizeof(digest), bytes, length, NULL, 0);
    return digest[0];
}
