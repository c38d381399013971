#include "libclient/core/pool.h"

#include "proto/base/macros.h"

#include <string.h>
#include <sys/mman.h>

#define SMALLEST_SHIFT 6
#define LARGEST_SHIFT 17 /* holds the longest eager message */
#define SLAB_BYTES MIB

struct block {
    struct block *next;
};

static struct block *free_blocks[LARGEST_SHIFT + 1];
static char *slab;
static size_t slab_left;

static unsigned size_shift(size_t size)
{
    return size <= 1 << SMALLEST_SHIFT ? SMALLEST_SHIFT : 64 - (unsigned)__builtin_clzl(size - 1);
}

static void *map_private(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *pool_alloc(size_t size)
{
    unsigned shift = size_shift(size);
    if (shift > LARGEST_SHIFT)
        return map_private(size);
    struct block *block = free_blocks[shift];
    if (block) {
        free_blocks[shift] = block->next;
        return block;
    }
    size = (size_t)1 << shift;
    if (slab_left < size) {
        char *fresh = map_private(SLAB_BYTES);
        if (!fresh)
            return NULL;
        slab = fresh;
        slab_left = SLAB_BYTES;
    }
    slab_left -= size;
    return slab + slab_left;
}

void *pool_alloc_zeroed(size_t size)
{
    void *memory = pool_alloc(size);
    if (memory && size_shift(size) <= LARGEST_SHIFT)
        memset(memory, 0, size);
    return memory;
}

void pool_free(void *memory, size_t size)
{
    if (!memory)
        return;
    unsigned shift = size_shift(size);
    if (shift > LARGEST_SHIFT) {
        munmap(memory, size);
        return;
    }
    struct block *block = memory;
    block->next = free_blocks[shift];
    free_blocks[shift] = block;
}
