#include "libclient/core/arena.h"

#include "libclient/core/buffer.h"
#include "libclient/core/lanes.h"
#include "libclient/core/layer.h"
#include "libclient/core/session.h"
#include "proto/base/io.h"
#include "proto/process/tracking.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENAS_MAX 1024

/*  FREE -> CLAIMED -> UNSHOWN -> SHOWN -> REMOVED -> FREE       UNSHOWN can also go straight back.
 *       anyone     anyone      gate    anyone      gate */
enum state {
    FREE,
    CLAIMED,
    UNSHOWN,
    SHOWN,
    REMOVED,
};

static struct arena {
    _Atomic uint32_t state;
    uint32_t id; /* never used twice, so a peer's stale mapping is never taken for a new one */
    int fd;
    uint64_t address, length;
    uint64_t *backed;  /* a bit for each granule, once another node has reached it */
    uint64_t *exposed; /* see struct tracked_range */
    struct iovec copy; /* during a fork */
    uint64_t copied_from;
} arenas[ARENAS_MAX];

static _Atomic uint32_t used_count; /* entries that have ever been in use */
static _Atomic bool has_news;
static uint32_t last_id;

static bool move(struct arena *arena, uint32_t from, enum state to)
{
    return atomic_compare_exchange_strong(&arena->state, &from, to);
}

/* A hint for mmap. Only where addresses and offsets agree can a granule be one huge page. */
static void *aligned_gap(uint64_t length)
{
    void *gap = mmap(NULL, length + FRAME_GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (gap == MAP_FAILED)
        return NULL;
    munmap(gap, length + FRAME_GRANULE);
    return (void *)round_up((uintptr_t)gap, FRAME_GRANULE);
}

int belay_layer_arena_add(uint64_t length, void **memory)
{
    uint32_t handle = 0;
    while (handle < ARENAS_MAX && !move(&arenas[handle], FREE, CLAIMED))
        handle++;
    if (handle == ARENAS_MAX)
        return -ENOSPC;
    struct arena *arena = &arenas[handle];
    arena->fd = sealed_memfd_create("belay-heap", length);
    *memory = arena->fd < 0
                  ? MAP_FAILED
                  : mmap(aligned_gap(length), length, PROT_READ | PROT_WRITE, MAP_SHARED, arena->fd, 0);
    if (*memory == MAP_FAILED) {
        int error = arena->fd < 0 ? arena->fd : -ENOMEM;
        if (arena->fd >= 0)
            close(arena->fd);
        arena->state = FREE;
        return error;
    }
    arena->address = (uintptr_t)*memory;
    arena->length = length;
    for (uint32_t used = used_count;
         used <= handle && !atomic_compare_exchange_weak(&used_count, &used, handle + 1);)
        continue;
    arena->state = UNSHOWN;
    has_news = true;
    return (int)handle;
}

void belay_layer_arena_remove(int handle)
{
    struct arena *arena = &arenas[handle];
    void *memory = (void *)arena->address;
    uint64_t length = arena->length;
    madvise(memory, length,
            MADV_REMOVE); /* peers may map it for a while yet, which must not keep its pages */
    if (move(arena, UNSHOWN, CLAIMED)) {
        close(arena->fd);
        arena->state = FREE;
    } else {
        arena->state = REMOVED;
        has_news = true;
    }
    munmap(memory, length);
}

static struct control_message *describe(const struct arena *arena, enum control_type type,
                                        struct control_message *message)
{
    control_init(message, type);
    message->arena.id = arena->id;
    message->arena.address = arena->address;
    message->arena.length = arena->length;
    if (type == CONTROL_ARENA_ADD)
        control_add_fd(message, arena->fd);
    return message;
}

static int tell_daemon(enum control_type type, const struct arena *arena, struct reason *why)
{
    struct control_message message;
    int error = daemon_call(describe(arena, type, &message), why);
    return error == -EEXIST ? 0 : error; /* the daemon was replaced meanwhile, and has been shown them all */
}

static size_t bitmap_bytes(const struct arena *arena)
{
    return round_up(arena->length / FRAME_GRANULE + 2, 64) / 8;
}

static void forget_backing(struct arena *arena)
{
    pool_free(arena->backed, bitmap_bytes(arena));
    arena->backed = NULL;
}

static size_t exposed_bytes(const struct arena *arena)
{
    return round_up(arena->length / EXPOSED_BYTES + 1, 64) / 8;
}

static void expose(struct arena *arena, uint64_t offset, uint64_t length)
{
    if (!arena->exposed && !(arena->exposed = pool_alloc_zeroed(exposed_bytes(arena))))
        arena->exposed = (uint64_t *)EXPOSED_ALL;
    for (uint64_t bit = offset / EXPOSED_BYTES;
         bit * EXPOSED_BYTES < offset + length && arena->exposed != (uint64_t *)EXPOSED_ALL; bit++)
        arena->exposed[bit / 64] |= 1ULL << bit % 64;
}

static struct arena *find_shown(uint32_t id)
{
    for (struct arena *arena = arenas, *end = arenas + used_count; arena < end && id != 0; arena++)
        if (arena->state == SHOWN && arena->id == id)
            return arena;
    return NULL;
}

struct iovec arena_granule(uint32_t id, uint64_t address)
{
    const struct arena *arena = find_shown(id);
    if (!arena || address - arena->address >= arena->length)
        return (struct iovec){0};
    uint64_t start = max_u64(address - address % FRAME_GRANULE, arena->address);
    return (struct iovec){
        (void *)start, min_u64(round_up(address + 1, FRAME_GRANULE), arena->address + arena->length) - start};
}

void arena_back(struct frame_place place, uint64_t length)
{
    struct arena *arena = find_shown(place.arena);
    if (!arena || (!arena->backed && !(arena->backed = pool_alloc_zeroed(bitmap_bytes(arena)))))
        return;
    for (uint64_t at = place.address & ~(FRAME_GRANULE - 1); at < place.address + length;
         at += FRAME_GRANULE) {
        uint64_t granule = at / FRAME_GRANULE - arena->address / FRAME_GRANULE;
        if (arena->backed[granule / 64] >> granule % 64 & 1)
            continue;
        arena->backed[granule / 64] |= 1ULL << granule % 64;
        uint64_t start = max_u64(at, arena->address) - arena->address;
        sealed_memfd_back(arena->fd, start,
                          min_u64(at + FRAME_GRANULE - arena->address, arena->length) - start);
    }
}

int arenas_update_daemon(struct reason *why)
{
    int first_error = 0;
    has_news = false;
    for (struct arena *arena = arenas; arena < arenas + used_count; arena++) {
        if (move(arena, UNSHOWN, SHOWN)) {
            arena->id = ++last_id;
            int error = tell_daemon(CONTROL_ARENA_ADD, arena, why);
            arena->id = error < 0 ? 0 : arena->id; /* it is then ordinary memory */
            first_error = first_error < 0 ? first_error : error;
        } else if (arena->state == REMOVED) {
            struct reason ignored;
            lanes_forget_arena(arena->id);
            tell_daemon(CONTROL_ARENA_REMOVE, arena, &ignored);
            forget_backing(arena);
            if (arena->exposed != (uint64_t *)EXPOSED_ALL)
                pool_free(arena->exposed, exposed_bytes(arena));
            arena->exposed = NULL;
            close(arena->fd);
            arena->state = FREE;
        }
    }
    return first_error;
}

int arenas_show_again(struct reason *why)
{
    int error = 0;
    for (struct arena *arena = arenas; arena < arenas + used_count && error == 0; arena++) {
        if (arena->state == SHOWN && arena->id != 0) {
            struct control_message message;
            forget_backing(arena);
            error = daemon_call_once(describe(arena, CONTROL_ARENA_ADD, &message), why);
        }
    }
    return error;
}

struct frame_place arena_place_of(const struct belay_buffer *buffer)
{
    if (!buffer_is_contiguous(buffer))
        return (struct frame_place){0};
    struct reason ignored;
    if (unlikely(has_news))
        arenas_update_daemon(&ignored);
    struct frame_place place = {.address = (uintptr_t)buffer->base};
    for (struct arena *arena = arenas, *end = arenas + used_count; arena < end; arena++) {
        if (arena->state == SHOWN &&
            range_fits(place.address - arena->address, buffer->length, arena->length)) {
            place.arena = arena->id;
            expose(arena, place.address - arena->address, buffer->length);
        }
    }
    return place;
}

static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
static bool is_forked;

static bool is_mapped(const struct arena *arena)
{
    return arena->state == UNSHOWN || arena->state == SHOWN;
}

bool belay_layer_arena_next(unsigned *handle, struct tracked_range *range)
{
    while (*handle < used_count) {
        const struct arena *arena = &arenas[(*handle)++];
        *range = (struct tracked_range){arena->address, arena->address + arena->length, TRACKED_HEAP,
                                        arena->fd, .exposed = (uintptr_t)arena->exposed};
        if (is_mapped(arena))
            return true;
    }
    return false;
}

/* A child must have this memory as it was at the fork, and to itself. The copy is read from the file, since
 * another thread may unmap it meanwhile, and holes stay untouched. */
static void before_fork(void)
{
    pthread_mutex_lock(&forking);
    for (struct arena *arena = arenas; arena < arenas + used_count && !is_forked; arena++) {
        if (!is_mapped(arena))
            continue;
        off_t length = (off_t)arena->length;
        char *copy = mmap(NULL, (size_t)length, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        arena->copy = (struct iovec){copy, (size_t)length};
        arena->copied_from = arena->address;
        for (off_t at = 0, got = 1;
             copy != MAP_FAILED && got > 0 && (at = lseek(arena->fd, at, SEEK_DATA)) >= 0 && at < length;
             at += got)
            got = pread(arena->fd, copy + at,
                        min_u64((uint64_t)lseek(arena->fd, at, SEEK_HOLE), (uint64_t)length) - (uint64_t)at,
                        at);
    }
}

static void end_fork(bool is_child)
{
    static const char complaint[] =
        "belay: there is no memory for a forked child's copy of the shared heap\n";
    for (struct arena *arena = arenas; arena < arenas + used_count; arena++) {
        struct iovec copy = arena->copy;
        arena->copy.iov_len = 0;
        if (!is_child || !is_mapped(arena) || arena->address != arena->copied_from ||
            arena->length != copy.iov_len) {
            munmap(copy.iov_base, copy.iov_len);
        } else if (mremap(copy.iov_base, copy.iov_len, copy.iov_len, MREMAP_MAYMOVE | MREMAP_FIXED,
                          (void *)arena->address) == MAP_FAILED) {
            write_fully(STDERR_FILENO, complaint, sizeof(complaint) - 1);
            _exit(EXIT_NOT_STARTED);
        }
    }
    is_forked |= is_child;
    pthread_mutex_unlock(&forking);
}

static void after_fork_in_parent(void)
{
    end_fork(false);
}

static void after_fork_in_child(void)
{
    end_fork(true);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
