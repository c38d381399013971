#include "daemon/engine/memory.h"

#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#define AREA_BYTES_MAX ((uint64_t)1 << 46)

struct area {
    struct list in_port; /* empty once it is removed */
    struct account *account;
    bool is_touched;
    int pid; /* of a process that may still use it, once it is removed */
    uint64_t address, length;
    uint32_t id;
    int fd;
    unsigned char *mapping;
    size_t granule_count;
    struct granule **granules;
};

/* Those that lock memory, least recently used first. */
static struct list pinned = {&pinned, &pinned};
static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
static bool is_short; /* nothing has been let go since a registration failed */

static size_t slot_of(const struct area *area, uint64_t address)
{
    return address / FRAME_GRANULE - area->address / FRAME_GRANULE;
}

/* Where that granule is listed, or would be. */
static struct granule **place_of(const struct area *area, const struct driver *driver, uint64_t address)
{
    struct granule **place = &area->granules[slot_of(area, address)];
    while (*place && (*place)->driver != driver)
        place = &(*place)->next;
    return place;
}

int area_add(struct port *port, const struct engine_arena *arena, struct reason *why)
{
    if (arena->length == 0 || arena->length > AREA_BYTES_MAX ||
        !range_fits(arena->address, arena->length, INT64_MAX))
        return fail(why, -EINVAL, "the arena has an impossible size");
    int error = job_charge(port->job, arena->length, why);
    if (error < 0)
        return error;
    struct area area = {
        .account = port->job->account, .address = arena->address, .length = arena->length, .id = arena->id};
    area.granules = calloc(slot_of(&area, area.address + area.length - 1) + 1, sizeof(void *));
    area.fd = fcntl(arena->fd, F_DUPFD_CLOEXEC, 0);
    area.mapping =
        area.granules ? mmap(NULL, area.length, PROT_READ | PROT_WRITE, MAP_SHARED, area.fd, 0) : MAP_FAILED;
    if (area.mapping == MAP_FAILED) {
        error = fail_errno(why, "belayd cannot map %lu bytes of shared heap", area.length);
        free(area.granules);
        close_fd(&area.fd);
        account_release(area.account, area.length, -1, 0);
        return error;
    }
    struct area *kept = engine_allocate(sizeof(*kept));
    *kept = area;
    list_append(&port->areas, &kept->in_port);
    return 0;
}

static void free_if_done_with(struct area *area)
{
    if (!list_is_empty(&area->in_port) || area->granule_count > 0)
        return;
    munmap(area->mapping, area->length);
    if (!area->is_touched)
        close_fd(&area->fd);
    account_release(area->account, area->length, area->fd, area->pid);
    free(area->granules);
    free(area);
}

static void deregister(struct granule *granule)
{
    struct area *area = granule->area;
    granule->driver->ops->deregister_memory(granule->driver, granule->memory);
    *place_of(area, granule->driver, granule->address) = granule->next;
    area->granule_count--;
    list_remove(&granule->age);
    free(granule);
    is_short = false;
}

void granule_put(struct granule *granule)
{
    struct area *area = granule->area;
    pthread_mutex_lock(&sharing);
    is_short &= --granule->users > 0;
    if (granule->users == 0 && list_is_empty(&area->in_port)) {
        deregister(granule);
        free_if_done_with(area);
    }
    pthread_mutex_unlock(&sharing);
}

static void remove_area(struct area *area)
{
    list_detach(&area->in_port);
    for (size_t slot = 0, left = area->granule_count; left > 0; slot++) {
        for (struct granule *granule = area->granules[slot], *next; granule; granule = next, left--) {
            next = granule->next;
            if (granule->users == 0)
                deregister(granule);
            else if (!list_is_empty(&granule->grants))
                granule->recall(granule);
        }
    }
    free_if_done_with(area);
}

static struct area *find_area(struct port *port, uint32_t id)
{
    LIST_FOR_EACH (node, &port->areas)
        if (((struct area *)node)->id == id)
            return (struct area *)node;
    return NULL;
}

void area_remove(struct port *port, uint32_t id)
{
    struct area *area = find_area(port, id);
    if (area)
        remove_area(area);
}

void areas_remove_all(struct port *port)
{
    LIST_FOR_EACH (node, &port->areas) {
        ((struct area *)node)->pid = port->pid;
        remove_area((struct area *)node);
    }
}

static bool is_granted(const struct granule *granule)
{
    return !list_is_empty(&granule->grants);
}

/* Returns 0 if it has made room, -EAGAIN if there will be some, or -ENOMEM. A peer may be waiting for us
 * before it gives a remote key back, so only another remote key may wait for that. */
static int make_room(bool for_peer)
{
    int result = -ENOMEM;
    struct granule *oldest_granted = NULL;
    LIST_FOR_EACH (node, &pinned) {
        struct granule *granule = (struct granule *)node;
        if (granule->users == 0) {
            deregister(granule);
            return 0;
        }
        if (!is_granted(granule))
            result = -EAGAIN;
        else if (!oldest_granted)
            oldest_granted = granule;
    }
    if (result == -ENOMEM && for_peer && oldest_granted) {
        oldest_granted->recall(oldest_granted);
        result = -EAGAIN;
    }
    is_short = result == -EAGAIN && !for_peer;
    return result;
}

/* Leaves its slot empty if it fails, for now or for good. */
static void register_granule(struct port *port, struct driver *driver, struct area *area, uint64_t address,
                             bool for_peer)
{
    uint64_t start = max_u64(address - address % FRAME_GRANULE, area->address);
    uint64_t end = min_u64(round_up(address + 1, FRAME_GRANULE), area->address + area->length);
    struct driver_range range = {area->mapping + (start - area->address), end - start, area->fd,
                                 start - area->address};
    struct driver_memory *memory;
    struct reason why;
    int error = is_short ? -EAGAIN : 0;
    while (error == 0 && (error = driver->ops->register_memory(driver, &range, &memory, &why)) == -ENOMEM)
        error = make_room(for_peer);
    if (error < 0 && error != -EAGAIN) {
        fail(&why, 0, "node %s: %s", port->job->layout->nodes[port->job->layout->self].name, why.text);
        job_fail(port->job, why.text);
    }
    if (error < 0)
        return;
    struct granule *granule = *place_of(area, driver, address) = engine_allocate(sizeof(*granule));
    *granule = (struct granule){.area = area, .driver = driver, .address = start, .memory = memory};
    list_init(&granule->age);
    list_init(&granule->grants);
    area->granule_count++;
    area->is_touched = true;
}

static int get(struct port *port, struct rail *rail, struct area *area, uint64_t address, bool for_peer,
               struct granule **result)
{
    if (!area || address - area->address >= area->length)
        return -EFAULT;
    if (!*place_of(area, rail->driver, address) && !port->job->has_failed && !rail_must_wait(rail))
        register_granule(port, rail->driver, area, address, for_peer);
    struct granule *granule = *place_of(area, rail->driver, address);
    if (!granule)
        return -EAGAIN;
    *result = granule;
    granule->users++;
    if (rail->driver->ops->is_rdma) {
        list_remove(&granule->age);
        list_append(&pinned, &granule->age);
    }
    return 0;
}

int granule_get(struct port *port, struct rail *rail, uint32_t arena, uint64_t address,
                struct granule **granule)
{
    pthread_mutex_lock(&sharing);
    int error = get(port, rail, find_area(port, arena), address, false, granule);
    pthread_mutex_unlock(&sharing);
    return error;
}

/* Remote keys may hold up to 3/8 of what can be locked. Buffers take 1/4, so our own sends always have room.
 */
static bool make_room_for_grant(const struct rail *rail)
{
    const struct driver *driver = rail->driver;
    if (driver->lock_limit >= AREA_BYTES_MAX)
        return true;
    uint64_t granted = 0;
    struct granule *oldest = NULL;
    LIST_FOR_EACH (node, &pinned) {
        struct granule *granule = (struct granule *)node;
        /* Other fabrics' drivers take from the same limit, unless it is shared out among rails. */
        if (is_granted(granule) && (granule->driver == driver || rail->settings.sharers == 0) &&
            granted++ == 0)
            oldest = granule;
    }
    if (!oldest || (granted + 1) * FRAME_GRANULE <= driver->lock_limit / 8 * 3)
        return true;
    oldest->recall(oldest);
    return false;
}

int granule_get_for_peer(struct port *port, struct rail *rail, uint32_t arena, uint64_t number,
                         struct granule **granule)
{
    struct area *area = find_area(port, arena);
    if (!area || number < area->address / FRAME_GRANULE ||
        number > (area->address + area->length - 1) / FRAME_GRANULE)
        return -EFAULT;
    uint64_t address = max_u64(number * FRAME_GRANULE, area->address);
    const struct granule *known = *place_of(area, rail->driver, address);
    if (rail->driver->ops->is_rdma && !(known && is_granted(known)) && !make_room_for_grant(rail))
        return -EAGAIN;
    return get(port, rail, area, address, true, granule);
}
