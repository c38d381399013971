/* A queue pair's life. */
#include "driver/verbs/verbs.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define INLINE_WANTED 256
#define READS_WANTED 16
#define PACKET_NUMBER_MASK 0xffffff
#define HOP_LIMIT 64
#define ACK_TIMEOUT 18 /* 4.096 us times 2 to this: 1 s, which outlasts congestion */
#define RETRIES 6      /* Soft-RoCE takes 7 to mean for ever */
#define RNR_FOR_EVER 7 /* a peer that is out of receive buffers soon has more; heartbeats notice if not */
#define RNR_PAUSE 5    /* 60 us */
/* For a device that never says that it has given back the last receive buffer. */
#define LINGER SECOND

struct card {
    union ibv_gid gid;
    uint32_t qp_number;
    uint32_t first_packet;
    uint16_t lid;
    uint8_t mtu;
    uint8_t reads; /* that it can answer at once */
    uint8_t is_ethernet;
};

_Static_assert(sizeof(struct card) <= sizeof(struct driver_card), "a card's room");

static int compare_links(const void *left, const void *right)
{
    const struct verbs_link *a = left, *b = right;
    return (a->qp_number > b->qp_number) - (a->qp_number < b->qp_number);
}

struct verbs_link *verbs_find_link(const struct verbs *verbs, uint32_t qp_number)
{
    struct verbs_link wanted;
    wanted.qp_number = qp_number;
    struct verbs_link **found = tfind(&wanted, &verbs->by_qp_number, compare_links);
    return found ? *found : NULL;
}

static uint8_t reads_answered(const struct verbs_device *device)
{
    return (uint8_t)min_u64((uint64_t)device->limits.max_qp_rd_atom, READS_WANTED);
}

static int create_qp(struct verbs *verbs, struct verbs_link *link)
{
    link->depth = (uint32_t)min_u64((uint64_t)verbs->device.limits.max_qp_wr, VERBS_QUEUE_MAX);
    /* No query gives the limit on inline data, so we ask for less until the device agrees. */
    for (uint32_t wanted = INLINE_WANTED; !link->qp; wanted /= 2) {
        struct ibv_qp_init_attr shape = {
            .qp_context = link,
            .send_cq = verbs->completions,
            .recv_cq = verbs->completions,
            .srq = verbs->receives,
            .cap = {.max_send_wr = link->depth, .max_send_sge = 1, .max_inline_data = wanted},
            .qp_type = IBV_QPT_RC};
        link->qp = ibv_create_qp(verbs->domain, &shape);
        link->inline_max = shape.cap.max_inline_data;
        if (!link->qp && wanted == 0)
            return errno;
    }
    link->qp_number = link->qp->qp_num;
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
                                .pkey_index = verbs->device.partition_index,
                                .port_num = verbs->device.port_number,
                                .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};
    return ibv_modify_qp(link->qp, &state,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

int verbs_open_link(struct driver *driver, void *context, struct driver_link **result,
                    struct driver_card *card, struct reason *why)
{
    struct verbs *verbs = (struct verbs *)driver;
    struct verbs_device *device = &verbs->device;
    int error = verbs_review_port(verbs, why);
    if (error < 0)
        return error;
    struct verbs_link *link = calloc(1, sizeof(*link));
    if (!link)
        return fail(why, -ENOMEM, "out of memory");
    link->base = (struct driver_link){driver, .context = context};
    link->reserved = VERBS_NO_BUFFER;
    list_append(&verbs->links, &link->in_driver);
    verbs->link_count++;
    error = create_qp(verbs, link);
    /* So that a late packet for an earlier queue pair of this number is not taken for ours. */
    if (error == 0 && (getrandom(&link->first_packet, sizeof(link->first_packet), 0) < 0 ||
                       !tsearch(link, &verbs->by_qp_number, compare_links)))
        error = errno;
    if (error != 0) {
        verbs_destroy_link(link);
        return fail(why, -error, "cannot make a queue pair: %s%s", errno_text(error),
                    error == ENOMEM ? "; raise the limit on locked memory (ulimit -l)" : "");
    }
    verbs_add_receives(verbs);
    link->first_packet &= PACKET_NUMBER_MASK;
    *card = (struct driver_card){0};
    struct card *own = memcpy(card->bytes, &device->gid, sizeof(device->gid));
    own->qp_number = link->qp_number;
    own->first_packet = link->first_packet;
    own->lid = device->port.lid;
    own->mtu = (uint8_t)device->port.active_mtu;
    own->reads = reads_answered(device);
    own->is_ethernet = device->port.link_layer == IBV_LINK_LAYER_ETHERNET;
    *result = &link->base;
    return 0;
}

/* Within an InfiniBand subnet a LID is enough. RoCE, and another subnet, need the GID. */
static struct ibv_ah_attr path_to(const struct verbs *verbs, const struct card *peer)
{
    const struct verbs_device *device = &verbs->device;
    return (struct ibv_ah_attr){.grh = {.dgid = peer->gid,
                                        .sgid_index = device->gid_index,
                                        .hop_limit = HOP_LIMIT,
                                        .traffic_class = (uint8_t)verbs->settings.traffic_class},
                                .dlid = peer->lid,
                                .sl = (uint8_t)verbs->settings.service_level,
                                .is_global =
                                    peer->is_ethernet || (device->port.flags & IBV_QPF_GRH_REQUIRED) ||
                                    peer->gid.global.subnet_prefix != device->gid.global.subnet_prefix,
                                .port_num = device->port_number};
}

int verbs_connect_link(struct driver_link *base, const struct driver_card *card, int socket,
                       struct reason *why)
{
    close(socket);
    struct verbs_link *link = (struct verbs_link *)base;
    const struct verbs_device *device = &verbs_of(link)->device;
    struct card peer;
    memcpy(&peer, card->bytes, sizeof(peer));
    if (peer.is_ethernet != (device->port.link_layer == IBV_LINK_LAYER_ETHERNET))
        return fail(why, -EPROTO,
                    "one end is InfiniBand and the other RoCE; choose devices with BELAY_DEVICE");
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu)min_u64(peer.mtu, device->port.active_mtu),
        .dest_qp_num = peer.qp_number,
        .rq_psn = peer.first_packet,
        .max_dest_rd_atomic = reads_answered(device),
        .min_rnr_timer = RNR_PAUSE,
        .ah_attr = path_to(verbs_of(link), &peer),
        .sq_psn = link->first_packet,
        .timeout = ACK_TIMEOUT,
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOR_EVER,
        .max_rd_atomic = (uint8_t)min_u64(peer.reads, (uint64_t)device->limits.max_qp_init_rd_atom)};
    int error = ibv_modify_qp(link->qp, &state,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    state.qp_state = IBV_QPS_RTS;
    if (error == 0)
        error = ibv_modify_qp(link->qp, &state,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    return error == 0 ? 0
                      : fail(why, -error, "cannot connect a queue pair from %s: %s",
                             base->driver->description, errno_text(error));
}

void verbs_break(struct verbs_link *link, const char *cause)
{
    if (!link->cause)
        link->cause = cause;
    verbs_of(link)->has_news = true;
}

void verbs_break_all(struct verbs *verbs, const char *cause)
{
    LIST_FOR_EACH (node, &verbs->links)
        verbs_break(CONTAINER_OF(node, struct verbs_link, in_driver), cause);
}

int verbs_review_port(struct verbs *verbs, struct reason *why)
{
    int result = verbs_device_review(&verbs->settings, &verbs->device, why);
    if (result != 0)
        verbs_break_all(verbs, result < 0 ? "its port is down" : "its port has another address or partition");
    return result < 0 ? result : 0;
}

/* Destroying it now would lose the receive buffers that it has taken from the shared queue. */
void verbs_close_link(struct driver_link *base)
{
    struct verbs_link *link = (struct verbs_link *)base;
    struct verbs *verbs = verbs_of(link);
    ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    verbs_break(link, "it was closed");
    link->reported = true;
    link->destroy_at = clock_now() + LINGER;
    tdelete(link, &verbs->by_qp_number, compare_links);
    verbs_complete_until(link, link->queued, -ECANCELED);
    if (link->reserved != VERBS_NO_BUFFER) {
        verbs->free_buffers[verbs->free_count++] = link->reserved;
        verbs->completion_room++;
    }
}

void verbs_destroy_link(struct verbs_link *link)
{
    if (link->qp)
        ibv_destroy_qp(link->qp);
    list_remove(&link->in_driver);
    verbs_of(link)->link_count--;
    free(link);
}
