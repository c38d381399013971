/* Choosing a device, a port and an address, and learning their limits. */
#pragma once

#include "driver/driver.h"

#include <infiniband/verbs.h>

struct verbs_device {
    struct ibv_context *context;
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    uint8_t port_number;
    uint8_t gid_index;
    uint16_t partition_index, partition_key;
    union ibv_gid gid;
    int numa_node; /* or -1 */
};

/* The ports that are up, among those that the settings allow: the fastest first, and InfiniBand wins a tie.
 */
int verbs_find_ports(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                     struct reason *why);
/* Opens the first of them. */
int verbs_device_open(const struct driver_settings *settings, struct verbs_device *device,
                      struct reason *why);

/* Chooses its port's address and partition again. Returns 1 if they have changed, 0 if not, or an error. */
int verbs_device_review(const struct driver_settings *settings, struct verbs_device *device,
                        struct reason *why);

/* Explains a failure to lock `bytes` in all. Returns -ENOMEM. */
int verbs_explain_memlock(uint64_t bytes, struct reason *why);

void verbs_list_ports(void (*show)(void *context, const char *device, const struct device_info *info),
                      void *context);
