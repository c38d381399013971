/* The life of the driver and of its links. */
#include "driver/libfabric/rdm.h"

#include "proto/base/io.h"

#include <rdma/fi_cm.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/timerfd.h>

#define ACCESS_MAX MIB /* small messages wait behind a put */
#define BUFFERS_BYTES (sizeof(struct rdm_buffer) * 2 * RDM_BUFFERS)

struct rdm_card {
    uint64_t token;
    uint16_t address_format, protocol; /* the low bits of each */
    unsigned char address[52];
};
_Static_assert(sizeof(struct rdm_card) == sizeof(struct driver_card), "");

static const struct driver_ops rdm_driver;

static void close_driver(struct driver *driver)
{
    struct rdm *rdm = (struct rdm *)driver;
    rdm_close_endpoint(rdm);
    fi_freeinfo(rdm->info);
    if (rdm->buffers != MAP_FAILED)
        munmap(rdm->buffers, BUFFERS_BYTES);
    close_fd(&rdm->sockets);
    close_fd(&driver->fd);
    free(rdm);
}

static int open_driver(const struct driver_settings *settings, const struct driver_events *events,
                       struct driver **driver, struct reason *why)
{
    struct rdm *rdm = calloc(1, sizeof(*rdm));
    if (!rdm)
        return fail(why, -ENOMEM, "out of memory");
    rdm->base = (struct driver){.ops = &rdm_driver,
                                .events = events,
                                .access_max = ACCESS_MAX,
                                .fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                                .numa_node = -1,
                                .lock_limit = UINT64_MAX};
    rdm->sockets = epoll_create1(EPOLL_CLOEXEC);
    rdm->buffers = mmap(NULL, BUFFERS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    list_init(&rdm->links);
    list_init(&rdm->busy);
    int error = rdm->base.fd < 0 || rdm->sockets < 0 || rdm->buffers == MAP_FAILED
                    ? fail_errno(why, "cannot start the libfabric driver")
                    : rdm_choose_provider(rdm, settings, why);
    if (error < 0 || (error = rdm_open_endpoint(rdm, why)) < 0)
        close_driver(&rdm->base);
    else
        *driver = &rdm->base;
    return error;
}

static int compare_tokens(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

struct rdm_link *rdm_find_link(const struct rdm *rdm, uint64_t token)
{
    uint64_t **found = tfind(&token, &rdm->by_token, compare_tokens);
    return found ? CONTAINER_OF(*found, struct rdm_link, token) : NULL;
}

void rdm_break_all(struct rdm *rdm, const char *cause)
{
    LIST_FOR_EACH (node, &rdm->links)
        rdm_break(CONTAINER_OF(node, struct rdm_link, in_driver), cause);
}

static struct rdm_card blank_card(const struct rdm *rdm)
{
    return (struct rdm_card){.address_format = (uint16_t)rdm->info->addr_format,
                             .protocol = (uint16_t)rdm->info->ep_attr->protocol};
}

static int open_link(struct driver *driver, void *context, struct driver_link **result,
                     struct driver_card *card, struct reason *why)
{
    struct rdm *rdm = (struct rdm *)driver;
    /* A provider may keep its sends to a dead peer for good, and only this takes them back. */
    if (rdm->orphans > RDM_BUFFERS / 2)
        rdm_close_endpoint(rdm);
    int error = rdm->endpoint ? 0 : rdm_open_endpoint(rdm, why);
    if (error < 0)
        return error;
    struct rdm_card own = blank_card(rdm);
    if ((error = fi_getname(&rdm->endpoint->fid, own.address, &(size_t){sizeof(own.address)})) != 0)
        return fail(why, -ENETDOWN, "cannot tell the address of %s: %s", driver->description,
                    fi_strerror(-error));
    /* Anyone can send to the endpoint, so the token is also the link's password. */
    if (getrandom(&own.token, sizeof(own.token), 0) < 0)
        return fail_errno(why, "cannot draw a link's token");
    struct rdm_link *link = malloc(sizeof(*link));
    if (link)
        *link = (struct rdm_link){.base = {driver, .context = context}, .token = own.token, .socket = -1};
    if (!link || !tsearch(&link->token, &rdm->by_token, compare_tokens)) {
        free(link);
        return fail(why, -ENOMEM, "out of memory");
    }
    list_append(&rdm->links, &link->in_driver);
    list_init(&link->in_busy);
    memcpy(card, &own, sizeof(own));
    *result = &link->base;
    return 0;
}

static int connect_link(struct driver_link *base, const struct driver_card *card, int socket,
                        struct reason *why)
{
    struct rdm_link *link = (struct rdm_link *)base;
    struct rdm *rdm = rdm_of(link);
    struct rdm_card peer, own = blank_card(rdm);
    memcpy(&peer, card, sizeof(peer));
    link->socket = socket;
    link->peer_token = peer.token;
    if (link->cause)
        return fail(why, -ENETDOWN, "%s", link->cause);
    if (peer.address_format != own.address_format || peer.protocol != own.protocol ||
        fi_av_insert(rdm->addresses, peer.address, 1, &link->peer, 0, NULL) != 1)
        return fail(why, -EPROTO, "%s cannot use the peer's address; both need the same provider",
                    base->driver->description);
    struct epoll_event closing = {.events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = link};
    return epoll_ctl(rdm->sockets, EPOLL_CTL_ADD, socket, &closing) < 0
               ? fail_errno(why, "cannot watch a link")
               : 0;
}

static void close_link(struct driver_link *base)
{
    struct rdm_link *link = (struct rdm_link *)base;
    struct rdm *rdm = rdm_of(link);
    rdm_break(link, "it was closed");
    rdm_cancel_output(link);
    for (unsigned i = 0; i < RDM_WINDOW; i++)
        if (link->arrived[i])
            rdm_free_receive(rdm, link->arrived[i]);
    epoll_ctl(rdm->sockets, EPOLL_CTL_DEL, link->socket, NULL);
    close_fd(&link->socket);
    tdelete(&link->token, &rdm->by_token, compare_tokens);
    list_remove(&link->in_busy);
    list_remove(&link->in_driver);
    free(link);
}

static int register_memory(struct driver *driver, const struct driver_range *range,
                           struct driver_memory **memory, struct reason *why)
{
    return keys_add(&((struct rdm *)driver)->keys, range, memory, why);
}

static void deregister_memory(struct driver *driver, struct driver_memory *memory)
{
    keys_remove(&((struct rdm *)driver)->keys, memory);
}

static const struct driver_ops rdm_driver = {
    .name = "libfabric",
    .has_ticks = true,
    .find_ports = rdm_find_ports,
    .open = open_driver,
    .close = close_driver,
    .open_link = open_link,
    .connect_link = connect_link,
    .close_link = close_link,
    .reserve = rdm_reserve,
    .send = rdm_send,
    .put = rdm_put,
    .get = rdm_get,
    .flush = rdm_flush,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
    .poll = rdm_poll,
    .arm = rdm_arm,
};

const struct driver_module belay_driver_module_1 = {.ops = &rdm_driver};
