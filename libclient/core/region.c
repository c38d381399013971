#include "libclient/core/region.h"

#include "libclient/core/arena.h"
#include "libclient/core/layer.h"
#include "libclient/core/sequencer.h"

#include <string.h>

/* An MPI may register a buffer for each message that is under way. */
#define REGIONS_MAX (1U << 24)
#define BLOCK_ENTRIES 4096
#define SERIAL_MAX (KEY_IN_HEAP / REGIONS_MAX - 1) /* a key is a serial number above an index */

/* What is open of a closed region, in the order of the starts. Its mirror is empty, so only we can resolve
 * it. */
struct parts {
    size_t count, room;
    struct part {
        uint64_t start, end;
    } list[];
};

struct entry {
    struct segment_region region;
    struct parts *parts; /* NULL unless it is closed */
    struct entry *next_free;
    uint32_t index;
};

static struct entry *blocks[REGIONS_MAX / BLOCK_ENTRIES];
static struct entry *free_mirrored, *free_others;
static uint32_t used_count; /* entries that have ever been in use */
static uint32_t live_count;
static uint64_t registrations;

static struct entry *entry_at(uint32_t index)
{
    return &blocks[index / BLOCK_ENTRIES][index % BLOCK_ENTRIES];
}

/* NULL if no region has this key. */
static struct entry *entry_of(belay_key_t key)
{
    struct entry *entry = key != 0 && key % REGIONS_MAX < used_count ? entry_at(key % REGIONS_MAX) : NULL;
    return entry && entry->region.key == key ? entry : NULL;
}

static size_t parts_bytes(size_t room)
{
    return sizeof(struct parts) + room * sizeof(struct part);
}

static size_t count_up_to(const struct parts *parts, uint64_t address)
{
    size_t low = 0;
    for (size_t high = parts->count; low < high;) {
        size_t middle = (low + high) / 2;
        *(parts->list[middle].start <= address ? &low : &high) =
            middle + (parts->list[middle].start <= address);
    }
    return low;
}

static bool parts_cover(const struct parts *parts, uint64_t start, uint64_t end)
{
    while (start < end) {
        size_t count = count_up_to(parts, start);
        while (count > 0 && parts->list[count - 1].end <= start) /* parts may overlap */
            count--;
        if (count == 0)
            return false;
        start = parts->list[count - 1].end;
    }
    return true;
}

bool regions_are_in_use(void)
{
    return live_count > 0;
}

static int resolve(const struct segment_region *region, const struct parts *parts, uint64_t offset,
                   uint64_t length, unsigned access, struct frame_place *place)
{
    if (!range_fits(offset, length, region->length) ||
        (parts && !parts_cover(parts, region->address + offset, region->address + offset + length)))
        return -ERANGE;
    if ((region->access & access) != access)
        return -EACCES;
    *place = (struct frame_place){.address = region->address + offset, .arena = region->arena};
    return 0;
}

int region_resolve(belay_key_t key, uint64_t offset, uint64_t length, unsigned access,
                   struct frame_place *place)
{
    const struct entry *entry = entry_of(key);
    return entry ? resolve(&entry->region, entry->parts, offset, length, access, place) : -ENOKEY;
}

bool region_resolve_in_mirror(const struct segment *inbox, belay_key_t key, uint64_t offset, uint64_t length,
                              unsigned access, struct frame_place *place)
{
    const struct segment_region *region = &inbox->regions[key % SEGMENT_REGIONS];
    /* Acquire: pairs with the release in publish(). */
    return key != 0 && atomic_load_explicit(&region->key, memory_order_acquire) == key &&
           resolve(region, NULL, offset, length, access, place) == 0;
}

static bool is_mirrored(const struct entry *entry)
{
    return entry->index < SEGMENT_REGIONS;
}

static void publish(const struct entry *entry)
{
    if (!is_mirrored(entry))
        return;
    const struct segment_region *region = &entry->region;
    struct segment_region *mirror = &core.inbox->regions[entry->index];
    mirror->address = region->address;
    mirror->length = entry->parts ? 0 : region->length;
    mirror->arena = region->arena;
    mirror->access = region->access;
    atomic_store_explicit(&mirror->key, region->key, memory_order_release);
}

void regions_publish_all(void)
{
    for (uint32_t index = 0; index < used_count; index++)
        publish(entry_at(index));
}

/* One with a mirror if it can, so that a burst of registrations leaves no later region slow. */
static int take_entry(struct entry **entry)
{
    struct entry **list = free_mirrored ? &free_mirrored : &free_others;
    if ((*entry = *list)) {
        *list = (*entry)->next_free;
        return 0;
    }
    if (used_count == REGIONS_MAX)
        return fail(last_error(), -ENOSPC, "a process can register %u regions at once", REGIONS_MAX);
    struct entry **block = &blocks[used_count / BLOCK_ENTRIES];
    if (!*block && !(*block = pool_alloc_zeroed(BLOCK_ENTRIES * sizeof(**block))))
        return fail(last_error(), -ENOMEM, "out of memory");
    *entry = entry_at(used_count);
    (*entry)->index = used_count++;
    return 0;
}

int belay_register(struct belay_endpoint *endpoint, void *base, size_t length, unsigned access,
                   belay_key_t *key)
{
    (void)endpoint;
    if (access == 0 || access > (BELAY_READ | BELAY_WRITE) ||
        !range_fits((uintptr_t)base, length, UINT64_MAX))
        return fail(last_error(), -EINVAL,
                    "a region needs BELAY_READ or BELAY_WRITE, and must not wrap around");
    int error = gate_enter();
    if (error < 0)
        return error;
    struct entry *entry;
    if ((error = take_entry(&entry)) < 0)
        return gate_leave(error);
    sequencer_note_one_sided();
    struct belay_buffer buffer = belay_bytes(base, length);
    uint32_t arena = arena_place_of(&buffer).arena;
    *key = ((registrations++ % SERIAL_MAX + 1) * REGIONS_MAX + entry->index) | (arena != 0 ? KEY_IN_HEAP : 0);
    entry->region = (struct segment_region){*key, (uintptr_t)base, length, arena, access};
    live_count++;
    publish(entry);
    return gate_leave(0);
}

int belay_deregister(struct belay_endpoint *endpoint, belay_key_t key)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    struct entry *entry = entry_of(key);
    if (!entry)
        return gate_leave(fail(last_error(), -ENOKEY, "no region has this key"));
    entry->region.key = 0;
    if (entry->parts)
        pool_free(entry->parts, parts_bytes(entry->parts->room));
    entry->parts = NULL;
    publish(entry);
    struct entry **list = is_mirrored(entry) ? &free_mirrored : &free_others;
    entry->next_free = *list;
    *list = entry;
    live_count--;
    return gate_leave(0);
}

/* With room for one more. */
static struct parts *parts_with_room(struct entry *entry)
{
    struct parts *old = entry->parts;
    if (old && old->count < old->room)
        return old;
    size_t room = old ? 2 * old->room : 4;
    struct parts *parts = pool_alloc_zeroed(parts_bytes(room));
    if (parts && old) {
        memcpy(parts, old, parts_bytes(old->count));
        pool_free(old, parts_bytes(old->room));
    }
    if (parts) {
        parts->room = room;
        entry->parts = parts;
    }
    return parts;
}

int belay_layer_region_attach(uint64_t key, const void *base, uint64_t length)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct entry *entry = entry_at(key % REGIONS_MAX);
    struct parts *parts = parts_with_room(entry);
    if (!parts)
        return gate_leave(fail(last_error(), -ENOMEM, "out of memory"));
    struct part *place = parts->list + count_up_to(parts, (uintptr_t)base);
    memmove(place + 1, place, (size_t)(parts->list + parts->count++ - place) * sizeof(*place));
    *place = (struct part){(uintptr_t)base, (uintptr_t)base + length};
    publish(entry);
    return gate_leave(0);
}

int belay_layer_region_detach(uint64_t key, const void *base)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct parts *parts = entry_at(key % REGIONS_MAX)->parts;
    struct part *after = parts->list + count_up_to(parts, (uintptr_t)base);
    if (after == parts->list || after[-1].start != (uintptr_t)base)
        return gate_leave(fail(last_error(), -ERANGE, "no memory is attached at %p", base));
    memmove(after - 1, after, (size_t)(parts->list + parts->count-- - after) * sizeof(*after));
    return gate_leave(0);
}
