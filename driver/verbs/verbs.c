/* The driver's life. */
#include "driver/verbs/verbs.h"

#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

static const struct driver_ops verbs_driver;

#define ACCESS_MAX (8 * MIB)

static void close_driver(struct driver *driver)
{
    struct verbs *verbs = (struct verbs *)driver;
    LIST_FOR_EACH (node, &verbs->links)
        verbs_destroy_link(CONTAINER_OF(node, struct verbs_link, in_driver));
    verbs_destroy_queues(verbs);
    if (verbs->domain)
        ibv_dealloc_pd(verbs->domain);
    if (verbs->device.context)
        ibv_close_device(verbs->device.context);
    close_fd(&driver->fd);
    free(verbs);
}

static int watch(struct verbs *verbs, int fd)
{
    fcntl(fd, F_SETFL, O_NONBLOCK);
    return epoll_ctl(verbs->base.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

static int set_up(struct verbs *verbs, struct reason *why)
{
    struct verbs_device *device = &verbs->device;
    int error = verbs_device_open(&verbs->settings, device, why);
    if (error < 0)
        return error;
    snprintf(verbs->base.description, sizeof(verbs->base.description), "%s port %u (%s, GID %u)",
             ibv_get_device_name(device->context->device), device->port_number,
             device->port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand", device->gid_index);
    verbs->base.access_max = min_u64(device->port.max_msg_sz, ACCESS_MAX);
    verbs->base.numa_node = device->numa_node;
    if (!(verbs->domain = ibv_alloc_pd(device->context)))
        return fail_errno(why, "cannot use %s", verbs->base.description);
    if ((error = verbs_make_queues(verbs, why)) < 0)
        return error;
    if ((verbs->base.fd = epoll_create1(EPOLL_CLOEXEC)) < 0 || watch(verbs, verbs->channel->fd) < 0 ||
        watch(verbs, device->context->async_fd) < 0)
        return fail_errno(why, "cannot wait for events of %s", verbs->base.description);
    int held[] = {verbs->base.fd, verbs->channel->fd, device->context->async_fd, device->context->cmd_fd};
    memcpy(verbs->base.descriptors, held, sizeof(held));
    verbs->base.descriptor_count = ARRAY_LENGTH(held);
    return 0;
}

static int open_driver(const struct driver_settings *settings, const struct driver_events *events,
                       struct driver **driver, struct reason *why)
{
    struct verbs *verbs = calloc(1, sizeof(*verbs));
    if (!verbs)
        return fail(why, -ENOMEM, "out of memory");
    verbs->base = (struct driver){.ops = &verbs_driver, .events = events, .fd = -1};
    list_init(&verbs->links);
    verbs->settings = *settings;
    int error = set_up(verbs, why);
    if (error < 0)
        close_driver(&verbs->base);
    else
        *driver = &verbs->base;
    return error;
}

static const struct driver_ops verbs_driver = {
    .name = "verbs",
    .is_rdma = true,
    .find_ports = verbs_find_ports,
    .open = open_driver,
    .close = close_driver,
    .open_link = verbs_open_link,
    .connect_link = verbs_connect_link,
    .close_link = verbs_close_link,
    .reserve = verbs_reserve,
    .send = verbs_send,
    .put = verbs_put,
    .get = verbs_get,
    .flush = verbs_flush,
    .register_memory = verbs_register_memory,
    .deregister_memory = verbs_deregister_memory,
    .poll = verbs_poll,
    .arm = verbs_arm,
};

const struct driver_module belay_driver_module_1 = {&verbs_driver, verbs_list_ports, verbs_memory_needed,
                                                    verbs_prepare_rank};
