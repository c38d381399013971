/* The bytes that a frame says have been copied. TCP moves them between any two places. A NIC needs both in
 * the heap, whose granules are registered, and their keys asked for, on first use. */
#include "libclient/core/arena.h"
#include "libclient/lane/lane.h"

#define KEYS_MAX 4096 /* that a lane keeps: those of arenas that have gone are never recalled */

struct access {
    struct driver_access base;
    struct lane *lane;
    struct lane_flow *waiting; /* for a get */
};

static uint64_t name_of(uint32_t arena, uint64_t address)
{
    return (uint64_t)arena << 35 | address / FRAME_GRANULE;
}

/* This rank's memory */

static void deregister(struct carrier *carrier, size_t slot)
{
    carrier->driver->ops->deregister_memory(carrier->driver, carrier->granules.slots[slot].value);
}

void carrier_forget_memory(struct carrier *carrier)
{
    for (size_t i = 0; i < carrier->granules.capacity; i++)
        if (carrier->granules.slots[i].value)
            deregister(carrier, i);
    map_clear(&carrier->granules);
}

static void forget_arena_on(struct carrier *carrier, uint32_t id)
{
    struct map *granules = &carrier->granules;
    for (size_t i = 0; i < granules->capacity; i++) {
        while (i < granules->capacity && granules->slots[i].value && granules->slots[i].key >> 35 == id) {
            deregister(carrier, i);
            map_remove(granules, granules->slots[i].key);
        }
    }
}

void lanes_forget_arena(uint32_t id)
{
    /* The addresses may soon be other memory's. */
    LIST_FOR_EACH (node, &lanes.all)
        if (((struct lane *)node)->accesses > 0)
            lane_close((struct lane *)node);
    for (struct carrier *carrier = lanes.carriers; carrier < lanes.carriers + CARRIERS_MAX; carrier++)
        if (carrier->lanes > 0)
            forget_arena_on(carrier, id);
}

/* Returns -EFAULT if the arena does not hold the address, or -EAGAIN if it has broken the lane. The daemon
 * can make do with less locked memory, so when that runs out the lanes leave the work to it. */
static int find_memory(struct lane *lane, uint32_t arena, uint64_t address, struct driver_memory **memory)
{
    struct carrier *carrier = lane->carrier;
    struct iovec granule = arena == 0 ? (struct iovec){0} : arena_granule(arena, address);
    if (carrier->everything ? arena != 0 && granule.iov_len == 0 : granule.iov_len == 0)
        return -EFAULT;
    *memory =
        carrier->everything ? carrier->everything : map_find(&carrier->granules, name_of(arena, address));
    if (*memory)
        return 0;
    struct driver *driver = carrier->driver;
    struct reason why;
    if (driver->ops->register_memory(
            driver, &(struct driver_range){granule.iov_base, granule.iov_len, .fd = -1}, memory, &why) == 0) {
        if (map_add(&carrier->granules, name_of(arena, address), *memory) == 0)
            return 0;
        driver->ops->deregister_memory(driver, *memory);
    }
    LIST_FOR_EACH (node, &lanes.all)
        if (((struct lane *)node)->carrier == carrier)
            lane_break((struct lane *)node, -ENOMEM, "this process can lock no more memory (ulimit -l)");
    return -EAGAIN;
}

bool lane_answer_for_key(struct lane_flow *flow)
{
    const struct wire_granule *wanted = &flow->wanted;
    struct driver_memory *memory;
    int error = find_memory(flow->lane, wanted->arena, wanted->start, &memory);
    struct wire_key *terms =
        error == -EAGAIN ? NULL : lane_append(flow->lane, WIRE_KEY_GRANT, flow->name, sizeof(*terms));
    if (!terms)
        return false;
    *terms = (struct wire_key){.granule = *wanted};
    if (error == 0) {
        terms->length = (uint32_t)memory->range.length;
        terms->address = terms->base = (uintptr_t)memory->range.base;
        terms->key = memory->key;
    }
    flow->owes_key = false;
    return true;
}

/* The peer's. In these records a granule's `start` is an address within it. */

void lane_forget_keys(struct lane *lane)
{
    for (size_t i = 0; i < lane->keys.capacity; i++)
        pool_free(lane->keys.slots[i].value, sizeof(struct wire_key));
    map_clear(&lane->keys);
}

void lane_on_key(struct lane_flow *flow, const struct wire_key *terms)
{
    struct lane *lane = flow->lane;
    uint64_t name = name_of(terms->granule.arena, terms->granule.start);
    flow->awaits_key = false;
    if (lane->keys.count == KEYS_MAX)
        lane_forget_keys(lane);
    if (map_find(&lane->keys, name))
        return;
    struct wire_key *kept = pool_alloc(sizeof(*kept));
    if (kept && map_add(&lane->keys, name, kept) == 0) {
        *kept = *terms;
        return;
    }
    pool_free(kept, sizeof(*kept));
    lane_break(lane, -ENOMEM, "out of memory");
}

/* Gives its key, and how many bytes from the address on that opens. Returns 0, -EAGAIN or -EFAULT. */
static int find_key(struct lane_flow *flow, uint32_t arena, uint64_t address, uint64_t *key, uint64_t *room)
{
    struct lane *lane = flow->lane;
    *key = lane->peers_card.key;
    *room = UINT64_MAX;
    if (lane->carrier->everything || arena == 0)
        return lane->carrier->everything ? 0 : -EFAULT;
    const struct wire_key *terms = map_find(&lane->keys, name_of(arena, address));
    if (terms) {
        *key = terms->key;
        *room = terms->address + terms->length - address;
        return address - terms->address < terms->length ? 0 : -EFAULT;
    }
    struct wire_key *question =
        flow->awaits_key ? NULL : lane_append(lane, WIRE_KEY_WANTED, flow->name, sizeof(*question));
    if (question) {
        *question = (struct wire_key){.granule = {.start = address, .arena = arena}};
        flow->awaits_key = true;
    }
    return -EAGAIN;
}

/* Moving the bytes */

void lane_on_access(struct driver_access *base, int error)
{
    struct access *access = (struct access *)base;
    access->lane->accesses--;
    if (access->waiting && error == 0) {
        access->waiting->gets_pending--;
        access->lane->nudge_at = access->lane->nudge_pause = 0;
    }
    pool_free(access, sizeof(*access));
}

static int start_piece(struct lane_flow *flow, const struct frame *frame)
{
    const struct frame_copy *copy = &frame->copy;
    struct lane *lane = flow->lane;
    const struct driver *driver = lane->carrier->driver;
    uint64_t own = copy->sender_address + flow->copied, theirs = copy->receiver_address + flow->copied, key,
             room;
    struct driver_memory *memory;
    int error = find_key(flow, copy->receiver_arena, theirs, &key, &room);
    if (error < 0 || (error = find_memory(lane, copy->sender_arena, own, &memory)) < 0)
        return error;
    uint64_t length = min_u64(min_u64(copy->length - flow->copied, driver->access_max),
                              min_u64((uintptr_t)memory->range.base + memory->range.length - own, room));
    bool puts = frame->kind != FRAME_PUT_FETCH;
    struct access *access = core_alloc(sizeof(*access));
    if (!access)
        return -EAGAIN;
    *access = (struct access){{memory, (void *)own, length, key, theirs}, lane, puts ? NULL : flow};
    lane_end_message(lane);
    lane->is_unflushed = true;
    if ((puts ? driver->ops->put : driver->ops->get)(lane->connection, &access->base) < 0) {
        pool_free(access, sizeof(*access));
        return -EAGAIN;
    }
    lane->accesses++;
    flow->copied += length;
    flow->gets_pending += !puts;
    core_count(driver->ops->is_rdma ? COUNTER_RDMA_BYTES : COUNTER_SOCKET_BYTES, length);
    return 0;
}

bool lane_copy(struct lane_flow *flow, struct frame *frame, int *work)
{
    for (frame->data = 0; frame->data == 0 && flow->copied < frame->copy.length; ++*work) {
        int error = start_piece(flow, frame);
        if (error == -EAGAIN)
            return false;
        frame->data = (uint32_t)-error;
    }
    return flow->gets_pending == 0;
}
