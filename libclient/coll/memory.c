#include "libclient/coll/memory.h"

#include "libclient/core/layer_messages.h"

/* The core maps large blocks afresh each time, and their page faults would cost more than the collective. */
#define KEPT_SHIFT_MAX 23
#define KEPT_BYTES_MAX (16 * MIB)

struct kept {
    struct kept *next;
};

struct store {
    struct kept *kept[KEPT_SHIFT_MAX + 1];
    size_t bytes;
};

static struct store private, shared;

static unsigned shift_for(size_t size)
{
    return 64 - (unsigned)__builtin_clzl(max_u64(size, CACHE_LINE) - 1);
}

static size_t rounded(size_t size)
{
    return shift_for(size) > KEPT_SHIFT_MAX ? size : (size_t)1 << shift_for(size);
}

static void *take_kept(struct store *store, size_t size)
{
    unsigned shift = shift_for(size);
    struct kept *block = shift > KEPT_SHIFT_MAX ? NULL : store->kept[shift];
    if (block) {
        store->kept[shift] = block->next;
        store->bytes -= (size_t)1 << shift;
    }
    return block;
}

static bool keep(struct store *store, struct kept *block, size_t size)
{
    unsigned shift = shift_for(size);
    if (shift > KEPT_SHIFT_MAX || store->bytes > KEPT_BYTES_MAX)
        return false;
    block->next = store->kept[shift];
    store->kept[shift] = block;
    store->bytes += (size_t)1 << shift;
    return true;
}

void *memory_take(size_t size)
{
    void *memory = take_kept(&private, size);
    return likely(memory) ? memory : belay_layer_alloc(rounded(size));
}

void memory_give_back(void *memory, size_t size)
{
    if (unlikely(!keep(&private, memory, size)))
        belay_layer_free(memory, rounded(size));
}

void *memory_take_shared(size_t size)
{
    void *memory = take_kept(&shared, size);
    return memory ? memory : belay_layer_alloc_shared(rounded(size));
}

void memory_give_back_shared(void *memory, size_t size)
{
    if (!keep(&shared, memory, size))
        belay_layer_free_shared(memory);
}

bool memory_is_shared(const void *memory, size_t size)
{
    return belay_layer_is_shared(memory, size);
}
