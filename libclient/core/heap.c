#include "libclient/core/heap.h"

#include "libclient/core/arena.h"
#include "libclient/core/extents.h"
#include "libclient/core/layer.h"

#define ALLOCATION_MAX ((uint64_t)1 << 46)

struct heap_arena {
    struct extent_arena range;
    int handle;
};

static struct extents extents;
static struct map allocated;

static void arena_destroy(struct heap_arena *arena)
{
    struct reason ignored;
    belay_layer_arena_remove(arena->handle);
    arenas_update_daemon(&ignored);
    pool_free(arena, sizeof(*arena));
}

static int grow(uint64_t needed, struct reason *why)
{
    struct heap_arena *arena = pool_alloc(sizeof(*arena));
    uint64_t length = extents_next_arena_length(&extents, needed);
    void *memory = NULL;
    int handle = arena ? belay_layer_arena_add(length, &memory) : -ENOMEM;
    if (handle < 0) {
        pool_free(arena, sizeof(*arena));
        return fail(why, handle, "cannot add %lu bytes to the shared heap: %s", length, errno_text(handle));
    }
    *arena = (struct heap_arena){{.address = (uintptr_t)memory, .length = length}, handle};
    /* Now, since the daemon places it before a page is touched. */
    int error = arenas_update_daemon(why);
    if (error == 0 && !extents_add_arena(&extents, &arena->range))
        error = fail(why, -ENOMEM, "out of memory");
    if (error < 0)
        arena_destroy(arena);
    return error;
}

static void give_back(struct extent *extent)
{
    struct extent_arena *emptied = extents_give_back(&extents, extent);
    if (emptied)
        arena_destroy((struct heap_arena *)emptied);
}

int heap_alloc(size_t length, void **memory, struct reason *why)
{
    if (length > ALLOCATION_MAX)
        return fail(why, -ENOMEM, "%zu bytes is more than an address space holds", length);
    length = round_up(max_u64(length, 1), CACHE_LINE);
    struct extent *extent;
    while (!(extent = extents_take(&extents, length))) {
        int error = grow(length, why);
        if (error < 0)
            return error;
    }
    if (map_add(&allocated, extent->address, extent) < 0) {
        give_back(extent);
        return fail(why, -ENOMEM, "out of memory");
    }
    *memory = (void *)extent->address;
    return 0;
}

bool heap_free(void *memory)
{
    struct extent *extent = map_find(&allocated, (uintptr_t)memory);
    if (!extent)
        return false;
    map_remove(&allocated, (uintptr_t)memory);
    give_back(extent);
    return true;
}

int belay_alloc(struct belay_endpoint *endpoint, size_t length, void **memory)
{
    (void)endpoint;
    int error = gate_enter();
    return error < 0 ? error : gate_leave(heap_alloc(length, memory, last_error()));
}

int belay_free(struct belay_endpoint *endpoint, void *memory)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    if (memory && !heap_free(memory))
        error = fail(last_error(), -EINVAL, "%p did not come from belay_alloc(), or is free already", memory);
    return gate_leave(error);
}
