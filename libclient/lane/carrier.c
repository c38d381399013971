/* The drivers that a rank has open, and the descriptors that they hold. */
#include "libclient/lane/lane.h"
#include "proto/base/maps.h"
#include "proto/process/lent.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BUFFERS_MAX 128
#define USER_SPACE_END (1ULL << 56)

static bool is_restored;

/* Each plus one, or 0. A fork on another thread may read them at any time. */
static _Atomic int descriptors[LANES_MAX + CARRIERS_MAX * DRIVER_DESCRIPTORS_MAX];

static void replace_descriptor(int old, int fd)
{
    for (size_t i = 0; i < ARRAY_LENGTH(descriptors); i++)
        if (descriptors[i] == old + 1 &&
            atomic_compare_exchange_strong(&descriptors[i], &(int){old + 1}, fd + 1))
            return;
}

void descriptor_note(int fd)
{
    descriptor_mark_as_lent(fd);
    replace_descriptor(-1, fd);
}

void descriptor_forget(int fd)
{
    replace_descriptor(fd, -1);
}

static void unmap_devices(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    struct maps_line mapping;
    for (size_t room = 0; maps && getline(&line, &room, maps) > 0;)
        if (maps_parse(line, &mapping) && starts_with(mapping.name, "/dev/infiniband/"))
            munmap((void *)mapping.start, mapping.end - mapping.start);
    free(line);
    if (maps)
        fclose(maps);
}

void lanes_leave_parent(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(descriptors); i++)
        if (descriptors[i] != 0)
            close(atomic_exchange(&descriptors[i], 0) - 1);
    for (struct carrier *carrier = lanes.carriers; carrier < lanes.carriers + CARRIERS_MAX; carrier++) {
        if (carrier->terms.driver == DRIVER_VERBS)
            unmap_devices();
        carrier->terms.driver = DRIVER_ANY;
    }
}

void lanes_note_restart(void)
{
    is_restored = true;
}

static void on_broken(void *lane, const char *cause)
{
    lane_break(lane, 0, cause);
}

static void close_carrier(struct carrier *carrier)
{
    struct driver *driver = carrier->driver;
    carrier_forget_memory(carrier);
    if (carrier->everything)
        driver->ops->deregister_memory(driver, carrier->everything);
    for (unsigned i = 0; i < driver->descriptor_count; i++)
        descriptor_forget(driver->descriptors[i]);
    driver->ops->close(driver);
    *carrier = (struct carrier){0};
}

void carriers_close_unused(void)
{
    for (struct carrier *carrier = lanes.carriers; carrier < lanes.carriers + CARRIERS_MAX; carrier++)
        if (carrier->driver && carrier->lanes == 0)
            close_carrier(carrier);
}

/* Until it has a lane, the application looks at nothing in it but that count. */
static int open_carrier(struct carrier *carrier, const struct control_message *grant, struct reason *why)
{
    static const struct driver_events events = {lane_on_message, lane_on_access, on_broken};
    const struct control_lane *terms = &grant->lane;
    copy_text(carrier->device, sizeof(carrier->device), grant->text);
    struct driver_settings settings = {.device = carrier->device,
                                       .port = terms->port,
                                       .gid_index = terms->gid_index,
                                       .partition_key = terms->partition_key,
                                       .service_level = terms->service_level,
                                       .traffic_class = terms->traffic_class,
                                       .numa_node = terms->numa_node,
                                       .memory_needed = 2 * FRAME_GRANULE,
                                       .buffers_max = BUFFERS_MAX};
    const struct driver_module *module = terms->driver == DRIVER_TCP || terms->driver == DRIVER_VERBS
                                             ? driver_module(terms->driver, why)
                                             : NULL;
    if (!module || (module->prepare_rank && module->prepare_rank(is_restored, why) < 0))
        return -ENODEV;
    struct driver *driver;
    if (module->ops->open(&settings, &events, &driver, why) < 0)
        return -EIO;
    struct driver_range everything = {NULL, USER_SPACE_END, .fd = -1};
    if (!driver->ops->is_rdma &&
        driver->ops->register_memory(driver, &everything, &carrier->everything, why) < 0) {
        driver->ops->close(driver);
        return -ENOMEM;
    }
    for (unsigned i = 0; i < driver->descriptor_count; i++)
        descriptor_note(driver->descriptors[i]);
    carrier->driver = driver;
    carrier->terms = *terms;
    return 0;
}

int carrier_get(const struct control_message *grant, struct carrier **result, struct reason *why)
{
    struct carrier *unused = NULL;
    for (struct carrier *carrier = lanes.carriers + CARRIERS_MAX; carrier-- > lanes.carriers;) {
        *result = carrier;
        if (!carrier->driver)
            unused = carrier;
        else if (carrier->terms.driver == grant->lane.driver &&
                 (carrier->everything ||
                  (carrier->terms.port == grant->lane.port && strcmp(carrier->device, grant->text) == 0)))
            return 0;
    }
    *result = unused;
    return unused ? open_carrier(unused, grant, why) : fail(why, -ENOSPC, "it has too many ports open");
}

void carrier_count_work(struct carrier *carrier)
{
    const struct driver_counters *now = &carrier->driver->counters;
    core_count(COUNTER_WORK_REQUESTS, now->work_requests - carrier->counted.work_requests);
    core_count(COUNTER_DOORBELLS, now->doorbells - carrier->counted.doorbells);
    carrier->counted = *now;
}
