#include "driver/verbs/device.h"

#include "proto/base/io.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PARTITION_BITS 0x7fff
#define FULL_MEMBER 0x8000

/* Speeds and widths are single bits. Speeds rise with their bit, and widths do not. */
static uint32_t megabits(const struct ibv_port_attr *port)
{
    static const unsigned lanes[] = {1, 4, 8, 12, 2};
    static const unsigned tenths_of_gbit[] = {25, 50, 100, 100, 140, 250, 500, 1000};
    unsigned width = (unsigned)__builtin_ctz(port->active_width | 1U << 4);
    unsigned speed = (unsigned)__builtin_ctz(port->active_speed | 1U << 7);
    return 100 * lanes[width] * tenths_of_gbit[speed];
}

static uint64_t merit(const struct ibv_port_attr *port)
{
    return 2 * (uint64_t)megabits(port) + (port->link_layer != IBV_LINK_LAYER_ETHERNET);
}

/* RoCE v2 can be routed, and of its addresses an IPv4 one is the likeliest to have been set up on purpose. */
static int gid_merit(const struct ibv_gid_entry *entry)
{
    struct in6_addr address;
    memcpy(&address, &entry->gid, sizeof(address));
    return 1 + 4 * !IN6_IS_ADDR_LINKLOCAL(&address) + 2 * (entry->gid_type == IBV_GID_TYPE_ROCE_V2) +
           IN6_IS_ADDR_V4MAPPED(&address);
}

static int choose_gid(struct verbs_device *device, int wanted, struct reason *why)
{
    int best = 0;
    for (int index = 0; index < device->port.gid_tbl_len && index <= UINT8_MAX; index++) {
        struct ibv_gid_entry entry;
        if ((wanted != DRIVER_CHOOSES && index != wanted) ||
            ibv_query_gid_ex(device->context, device->port_number, (uint32_t)index, &entry, 0) != 0 ||
            gid_merit(&entry) <= best)
            continue;
        best = device->port.link_layer == IBV_LINK_LAYER_ETHERNET ? gid_merit(&entry) : INT_MAX;
        device->gid = entry.gid;
        device->gid_index = (uint8_t)index;
    }
    const char *name = ibv_get_device_name(device->context->device);
    if (best == 0 && wanted == DRIVER_CHOOSES)
        return fail(why, -ENODEV, "port %u of %s has no address", device->port_number, name);
    return best > 0 ? 0
                    : fail(why, -ENODEV, "port %u of %s has no GID %d", device->port_number, name, wanted);
}

/* Limited members cannot talk to each other, and a cloud's first partition is often such a one. */
static int choose_partition(struct verbs_device *device, int wanted, struct reason *why)
{
    device->partition_key = 0;
    for (uint16_t index = 0; index < device->port.pkey_tbl_len && !(device->partition_key & FULL_MEMBER);
         index++) {
        __be16 entry;
        uint16_t key =
            ibv_query_pkey(device->context, device->port_number, index, &entry) == 0 ? be16toh(entry) : 0;
        if ((key & PARTITION_BITS) == 0 || (wanted != DRIVER_CHOOSES && (key ^ wanted) & PARTITION_BITS) ||
            (device->partition_key != 0 && !(key & FULL_MEMBER)))
            continue;
        device->partition_index = index;
        device->partition_key = key;
    }
    const char *name = ibv_get_device_name(device->context->device);
    return device->partition_key != 0 ? 0
           : wanted == DRIVER_CHOOSES
               ? fail(why, -ENODEV, "port %u of %s is in no partition", device->port_number, name)
               : fail(why, -ENODEV, "port %u of %s is not in partition %#x", device->port_number, name,
                      wanted);
}

/* Returns 0 if the port can be used. */
static int examine_port(const struct driver_settings *settings, struct verbs_device *device,
                        struct reason *why)
{
    const char *name = ibv_get_device_name(device->context->device);
    if (ibv_query_port(device->context, device->port_number, &device->port) != 0 ||
        device->port.state != IBV_PORT_ACTIVE)
        return fail(why, -ENETDOWN, "port %u of %s is down", device->port_number, name);
    if (device->context->device->transport_type != IBV_TRANSPORT_IB || device->limits.max_srq == 0)
        return fail(why, -ENODEV, "%s is not InfiniBand or RoCE with shared receive queues", name);
    int error = choose_gid(device, settings->gid_index, why);
    return error < 0 ? error : choose_partition(device, settings->partition_key, why);
}

int verbs_device_review(const struct driver_settings *settings, struct verbs_device *device,
                        struct reason *why)
{
    struct verbs_device before = *device;
    int error = examine_port(settings, device, why);
    return error < 0 ? error
                     : device->port.lid != before.port.lid || device->gid_index != before.gid_index ||
                           memcmp(device->gid.raw, before.gid.raw, sizeof(before.gid.raw)) != 0 ||
                           device->partition_index != before.partition_index ||
                           device->partition_key != before.partition_key;
}

/* Nodes that are alike must list their ports alike. */
static int compare_ports(const void *left, const void *right)
{
    const struct driver_port *a = left, *b = right;
    int by_name = strverscmp(a->device, b->device);
    return a->merit != b->merit ? (a->merit < b->merit ? 1 : -1)
           : by_name != 0       ? by_name
                                : a->number - b->number;
}

struct search {
    struct driver_port ports[DRIVER_PORTS_MAX + 1];
    size_t count;
    struct verbs_device best; /* open */
};

static void consider(const struct driver_settings *settings, struct ibv_device *listed, struct search *search,
                     struct reason *why)
{
    struct verbs_device device = {.context = ibv_open_device(listed)}, *best = &search->best;
    if (!device.context) {
        fail_errno(why, "cannot open %s", ibv_get_device_name(listed));
        return;
    }
    ibv_query_device(device.context, &device.limits);
    if (settings->port > device.limits.phys_port_cnt)
        fail(why, 0, "%s has no port %d", ibv_get_device_name(listed), settings->port);
    for (int number = 1; number <= device.limits.phys_port_cnt; number++) {
        device.port_number = (uint8_t)number;
        if ((settings->port != DRIVER_CHOOSES && number != settings->port) ||
            examine_port(settings, &device, why) < 0)
            continue;
        struct driver_port port = {.number = number, .merit = merit(&device.port)};
        copy_text(port.device, sizeof(port.device), ibv_get_device_name(listed));
        search->ports[search->count] = port;
        qsort(search->ports, search->count + 1, sizeof(port), compare_ports);
        search->count += search->count < DRIVER_PORTS_MAX;
        if (compare_ports(&port, search->ports) != 0)
            continue;
        if (best->context && best->context != device.context)
            ibv_close_device(best->context);
        *best = device;
    }
    if (best->context != device.context)
        ibv_close_device(device.context);
}

static int search_devices(const struct driver_settings *settings, struct search *search, struct reason *why)
{
    *search = (struct search){0};
    fail(why, 0, "there is no verbs device%s%s", settings->device ? " named " : "",
         settings->device ? settings->device : "");
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (size_t i = 0; devices && devices[i]; i++)
        if (!settings->device || name_is_listed(settings->device, ibv_get_device_name(devices[i])))
            consider(settings, devices[i], search, why);
    if (devices)
        ibv_free_device_list(devices);
    return search->count > 0 ? 0 : -ENODEV;
}

int verbs_find_ports(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                     struct reason *why)
{
    struct search search;
    int error = search_devices(settings, &search, why);
    if (error < 0)
        return error;
    ibv_close_device(search.best.context);
    memcpy(ports, search.ports, search.count * sizeof(*ports));
    return (int)search.count;
}

static int numa_node_of(const struct ibv_device *device)
{
    char path[PATH_MAX], text[16];
    snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);
    return read_text_file(path, text, sizeof(text)) > 0 ? (int)strtol(text, NULL, 10) : -1;
}

int verbs_device_open(const struct driver_settings *settings, struct verbs_device *device, struct reason *why)
{
    struct search search;
    int error = search_devices(settings, &search, why);
    *device = search.best;
    if (error < 0)
        return error;
    device->numa_node =
        settings->numa_node == DRIVER_CHOOSES ? numa_node_of(device->context->device) : settings->numa_node;
    return 0;
}

void verbs_list_ports(void (*show)(void *context, const char *device, const struct device_info *info),
                      void *context)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (size_t i = 0; devices && devices[i]; i++) {
        struct ibv_context *device = ibv_open_device(devices[i]);
        struct ibv_port_attr port;
        for (uint8_t number = 1; device && number != 0 && ibv_query_port(device, number, &port) == 0;
             number++)
            show(context, ibv_get_device_name(devices[i]),
                 &(struct device_info){number, megabits(&port), numa_node_of(devices[i]),
                                       port.state == IBV_PORT_ACTIVE,
                                       port.link_layer != IBV_LINK_LAYER_ETHERNET});
        if (device)
            ibv_close_device(device);
    }
    if (devices)
        ibv_free_device_list(devices);
}

int verbs_explain_memlock(uint64_t bytes, struct reason *why)
{
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY)
        return fail(why, -ENOMEM, "the NIC or the kernel has no room to register %lu KiB", bytes / KIB);
    return fail(why, -ENOMEM,
                "belayd may lock %lu KiB of memory (ulimit -l), and verbs needs %lu KiB; raise memlock in "
                "/etc/security/limits.conf, or LimitMEMLOCK for a service, or give --driver tcp",
                limit.rlim_cur / KIB, bytes / KIB);
}
