#include "libclient/core/region.h"

#include "libclient/core/arena.h"
#include "libclient/core/sequencer.h"

static struct segment_region regions[SEGMENT_REGIONS];
static uint32_t free_indexes[SEGMENT_REGIONS];
static uint32_t free_count;
static uint32_t used_count; /* entries that have ever been in use */
static uint64_t registrations;

const struct segment_region *own_regions(void)
{
    return regions;
}

bool regions_are_in_use(void)
{
    return used_count > free_count;
}

int region_resolve(const struct segment_region *table, belay_key_t key, uint64_t offset, uint64_t length,
                   unsigned access, struct frame_place *place)
{
    const struct segment_region *region = &table[key % SEGMENT_REGIONS];
    /* Acquire: pairs with the release in publish(). */
    if (key == 0 || atomic_load_explicit(&region->key, memory_order_acquire) != key)
        return -ENOKEY;
    if (!range_fits(offset, length, region->length))
        return -ERANGE;
    if ((region->access & access) != access)
        return -EACCES;
    *place = (struct frame_place){.address = region->address + offset, .arena = region->arena};
    return 0;
}

static void publish(uint32_t index)
{
    const struct segment_region *region = &regions[index];
    struct segment_region *mirror = &core.inbox->regions[index];
    mirror->address = region->address;
    mirror->length = region->length;
    mirror->arena = region->arena;
    mirror->access = region->access;
    atomic_store_explicit(&mirror->key, region->key, memory_order_release);
}

void regions_publish_all(void)
{
    for (uint32_t index = 0; index < used_count; index++)
        publish(index);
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
    if (free_count == 0 && used_count == SEGMENT_REGIONS)
        return gate_leave(
            fail(last_error(), -ENOSPC, "a process can register %d regions at once", SEGMENT_REGIONS));
    sequencer_note_one_sided();
    uint32_t index = free_count > 0 ? free_indexes[--free_count] : used_count++;
    struct belay_buffer buffer = belay_bytes(base, length);
    uint32_t arena = arena_place_of(&buffer).arena;
    *key = (++registrations * SEGMENT_REGIONS + index) | (arena != 0 ? KEY_IN_HEAP : 0);
    regions[index] = (struct segment_region){*key, (uintptr_t)base, length, arena, access};
    publish(index);
    return gate_leave(0);
}

int belay_deregister(struct belay_endpoint *endpoint, belay_key_t key)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    uint32_t index = key % SEGMENT_REGIONS;
    if (key == 0 || regions[index].key != key)
        return gate_leave(fail(last_error(), -ENOKEY, "no region has this key"));
    regions[index].key = 0;
    publish(index);
    free_indexes[free_count++] = index;
    return gate_leave(0);
}
