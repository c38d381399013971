#include "libclient/coll/memory.h"

#include "libclient/core/layer_messages.h"

/* The core maps large blocks afresh each time, and their page faults would cost more than the collective. */
#define KEPT_SHIFT_MAX 23
#define KEPT_BYTES_MAX (32 * MIB)

struct kept {
    struct kept *next;
};

static struct kept *kept[KEPT_SHIFT_MAX + 1];
static size_t kept_bytes;

static unsigned shift_for(size_t size)
{
    return 64 - (unsigned)__builtin_clzl(max_u64(size, CACHE_LINE) - 1);
}

void *memory_take(size_t size)
{
    unsigned shift = shift_for(size);
    if (shift > KEPT_SHIFT_MAX)
        return belay_layer_alloc(size);
    struct kept *block = kept[shift];
    if (!block)
        return belay_layer_alloc((size_t)1 << shift);
    kept[shift] = block->next;
    kept_bytes -= (size_t)1 << shift;
    return block;
}

void memory_give_back(void *memory, size_t size)
{
    unsigned shift = shift_for(size);
    if (shift > KEPT_SHIFT_MAX || kept_bytes > KEPT_BYTES_MAX) {
        belay_layer_free(memory, shift > KEPT_SHIFT_MAX ? size : (size_t)1 << shift);
        return;
    }
    struct kept *block = memory;
    block->next = kept[shift];
    kept[shift] = block;
    kept_bytes += (size_t)1 << shift;
}
