#include "libclient/core/heap.h"

#include "libclient/core/attach.h"
#include "libclient/core/buffer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA_MIN (64 * MIB)
#define ALLOCATION_MAX ((uint64_t)1 << 46)
#define SIZE_CLASSES 64

struct arena {
    struct list link;
    struct list extents; /* in address order, with no gap */
    uint64_t address;
    uint64_t length;
    uint32_t id; /* never used twice, so a peer's stale mapping is never taken for a new one */
    int fd;
};

struct extent {
    struct list in_arena;
    struct list in_class; /* empty while it is allocated */
    struct arena *arena;
    uint64_t address;
    uint64_t length;
};

static struct list arenas = {&arenas, &arenas};
static struct list classes[SIZE_CLASSES]; /* free extents of at least 2^class bytes */
static struct map allocated;
static uint64_t total_length;
static uint32_t last_id;

static unsigned class_of(uint64_t length)
{
    return 63 - (unsigned)__builtin_clzl(length);
}

static void mark_free(struct extent *extent)
{
    /* At the front, so that memory which is still in cache is used again first. */
    list_append(classes[class_of(extent->length)].next, &extent->in_class);
}

/* Makes a free extent behind `previous`. */
static struct extent *extent_new(struct arena *arena, struct list *previous, uint64_t address,
                                 uint64_t length)
{
    struct extent *extent = pool_alloc(sizeof(*extent));
    if (extent) {
        *extent = (struct extent){.arena = arena, .address = address, .length = length};
        list_append(previous->next, &extent->in_arena);
        mark_free(extent);
    }
    return extent;
}

static int tell_daemon(enum control_type type, const struct arena *arena, struct reason *why)
{
    struct control_message message;
    control_init(&message, type);
    message.arena.id = arena->id;
    message.arena.address = arena->address;
    message.arena.length = arena->length;
    if (type == CONTROL_ARENA_ADD)
        control_add_fd(&message, arena->fd);
    return daemon_call(&message, why);
}

static void arena_destroy(struct arena *arena)
{
    /* Peers may map it for a while yet, which must not keep its pages. */
    fallocate(arena->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)arena->length);
    if ((void *)arena->address != MAP_FAILED)
        munmap((void *)arena->address, arena->length);
    close(arena->fd);
    pool_free(arena, sizeof(*arena));
}

static int arena_add(uint64_t needed, struct reason *why)
{
    for (unsigned i = 0; last_id == 0 && i < SIZE_CLASSES; i++)
        list_init(&classes[i]);
    /* Arenas grow with the heap, so that their number stays small. Untouched pages cost nothing. */
    uint64_t length = round_up(max_u64(max_u64(needed, ARENA_MIN), total_length / 2), 2 * MIB);
    int fd = sealed_memfd_create("belay-heap", length);
    struct arena *arena = fd < 0 ? NULL : pool_alloc(sizeof(*arena));
    if (!arena) {
        if (fd >= 0)
            close(fd);
        return fail(why, fd < 0 ? fd : -ENOMEM, "cannot grow the shared heap: %s",
                    errno_text(fd < 0 ? fd : ENOMEM));
    }
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *arena = (struct arena){.address = (uintptr_t)memory, .length = length, .id = ++last_id, .fd = fd};
    list_init(&arena->extents);
    int error = memory == MAP_FAILED ? fail_errno(why, "cannot map %lu bytes of shared heap", length)
                                     : tell_daemon(CONTROL_ARENA_ADD, arena, why);
    if (error == 0 && !extent_new(arena, &arena->extents, arena->address, length)) {
        tell_daemon(CONTROL_ARENA_REMOVE, arena, why);
        error = fail(why, -ENOMEM, "out of memory");
    }
    if (error < 0) {
        arena_destroy(arena);
        return error;
    }
    list_append(&arenas, &arena->link);
    total_length += length;
    return 0;
}

/* Looks at the first of each class. In any class above the length's own, that one fits. */
static struct extent *find_free(uint64_t length)
{
    for (unsigned i = class_of(length); last_id != 0 && i < SIZE_CLASSES; i++) {
        struct extent *extent = CONTAINER_OF(classes[i].next, struct extent, in_class);
        if (!list_is_empty(&classes[i]) && extent->length >= length)
            return extent;
    }
    return NULL;
}

int heap_alloc(size_t length, void **memory, struct reason *why)
{
    if (length > ALLOCATION_MAX)
        return fail(why, -ENOMEM, "%zu bytes is more than an address space holds", length);
    length = round_up(max_u64(length, 1), CACHE_LINE);
    struct extent *extent;
    while (!(extent = find_free(length))) {
        int error = arena_add(length, why);
        if (error < 0)
            return error;
    }
    if (map_add(&allocated, extent->address, extent) < 0)
        return fail(why, -ENOMEM, "out of memory");
    list_detach(&extent->in_class);
    if (extent->length > length &&
        extent_new(extent->arena, &extent->in_arena, extent->address + length, extent->length - length))
        extent->length = length;
    *memory = (void *)extent->address;
    return 0;
}

static void absorb_if_free(struct extent *extent, struct list *node)
{
    if (node == &extent->arena->extents)
        return;
    struct extent *neighbour = CONTAINER_OF(node, struct extent, in_arena);
    if (list_is_empty(&neighbour->in_class))
        return;
    extent->address = min_u64(extent->address, neighbour->address);
    extent->length += neighbour->length;
    list_remove(&neighbour->in_class);
    list_remove(&neighbour->in_arena);
    pool_free(neighbour, sizeof(*neighbour));
}

bool heap_free(void *memory)
{
    struct extent *extent = map_find(&allocated, (uintptr_t)memory);
    if (!extent)
        return false;
    map_remove(&allocated, (uintptr_t)memory);
    absorb_if_free(extent, extent->in_arena.previous);
    absorb_if_free(extent, extent->in_arena.next);
    struct arena *arena = extent->arena;
    /* The oldest small arena stays, so that allocating and freeing in a loop makes no system call. */
    if (extent->length < arena->length || (arena->length == ARENA_MIN && arenas.next == &arena->link)) {
        mark_free(extent);
        return true;
    }
    struct reason ignored;
    tell_daemon(CONTROL_ARENA_REMOVE, arena, &ignored);
    total_length -= arena->length;
    list_remove(&arena->link);
    pool_free(extent, sizeof(*extent));
    arena_destroy(arena);
    return true;
}

struct frame_place heap_place_of(const struct belay_buffer *buffer)
{
    if (!buffer_is_contiguous(buffer))
        return (struct frame_place){0};
    struct frame_place place = {.address = (uintptr_t)buffer->base};
    LIST_FOR_EACH (node, &arenas) {
        const struct arena *arena = CONTAINER_OF(node, struct arena, link);
        if (range_fits(place.address - arena->address, buffer->length, arena->length))
            place.arena = arena->id;
    }
    return place;
}

int heap_present_all(struct reason *why)
{
    LIST_FOR_EACH (node, &arenas) {
        int error = tell_daemon(CONTROL_ARENA_ADD, CONTAINER_OF(node, struct arena, link), why);
        if (error < 0)
            return error;
    }
    return 0;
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
