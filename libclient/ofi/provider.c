/* What libfabric asks first: what the provider can do, and for its fabric. */
#include "libclient/ofi/ofi.h"

#include "proto/base/clock.h"

#include <errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME "belay"
#define KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define ON_REQUEST (KINDS | FI_DIRECTED_RECV)
#define TRANSMITTING (FI_SEND | FI_READ | FI_WRITE)
#define RECEIVING (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define CAPABILITIES (ON_REQUEST | TRANSMITTING | RECEIVING | REACH)
/* A get may see a put that follows it. */
#define ORDERS                                                                                        \
    (FI_ORDER_SAS | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
     FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define ANY_TAG_FORMAT 0xaaaaaaaaaaaaaaaa
#define ENDPOINTS_MAX 252
#define WAIT_FOR_THE_END (2 * SECOND)

struct ofi ofi = {
    .endpoints = {&ofi.endpoints, &ofi.endpoints},
    .address_vectors = {&ofi.address_vectors, &ofi.address_vectors},
    .accesses = {&ofi.accesses, &ofi.accesses},
};

ssize_t ofi_refuse(void)
{
    return -FI_ENOSYS;
}

int ofi_report(int error, const char *text)
{
    /* The launcher is about to end the job and name the rank that died. An error from each of the others
     * would bury that. */
    static bool has_waited;
    if ((error == -EHOSTDOWN || error == -ECONNRESET) && !has_waited)
        clock_nap(WAIT_FOR_THE_END);
    has_waited |= error == -EHOSTDOWN || error == -ECONNRESET;
    fprintf(stderr, "belay: %s\n", text);
    return error;
}

static bool is_ours_or_any(const char *name)
{
    return !name || strcmp(name, NAME) == 0;
}

static bool can_serve(const struct fi_info *hints)
{
    const struct fi_ep_attr *endpoint = hints->ep_attr;
    const struct fi_domain_attr *domain = hints->domain_attr;
    const struct fi_tx_attr *transmit = hints->tx_attr;
    return !(hints->caps & ~CAPABILITIES) && hints->addr_format == FI_FORMAT_UNSPEC &&
           (!endpoint || endpoint->type == FI_EP_UNSPEC || endpoint->type == FI_EP_RDM) &&
           (!domain || (domain->cq_data_size <= sizeof(uint32_t) && is_ours_or_any(domain->name))) &&
           (!transmit || (!(transmit->msg_order & ~ORDERS) && transmit->inject_size <= INJECT_BYTES &&
                          transmit->iov_limit <= PIECES_MAX)) &&
           (!hints->fabric_attr || is_ours_or_any(hints->fabric_attr->name));
}

static void describe_domain(struct fi_domain_attr *domain, const struct fi_domain_attr *wanted,
                            uint64_t capabilities)
{
    domain->domain = wanted->domain;
    domain->name = strdup(NAME);
    domain->threading = wanted->threading != FI_THREAD_UNSPEC ? wanted->threading : FI_THREAD_DOMAIN;
    domain->control_progress = FI_PROGRESS_AUTO;
    domain->data_progress = FI_PROGRESS_MANUAL;
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->av_type = wanted->av_type != FI_AV_UNSPEC ? wanted->av_type : FI_AV_TABLE;
    domain->mr_mode = capabilities & (FI_RMA | FI_ATOMIC) ? FI_MR_PROV_KEY : 0;
    domain->mr_key_size = sizeof(belay_key_t);
    domain->cq_data_size = sizeof(uint32_t);
    domain->ep_cnt = domain->tx_ctx_cnt = domain->rx_ctx_cnt = ENDPOINTS_MAX;
    domain->cq_cnt = domain->cntr_cnt = domain->mr_cnt = UINT16_MAX;
    domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = domain->mr_iov_limit = 1;
    domain->caps = REACH;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **result)
{
    (void)version, (void)flags;
    hints = hints ? hints : &(const struct fi_info){0};
    if (node || service || !can_serve(hints))
        return -FI_ENODATA;
    struct fi_info *info = *result = fi_allocinfo();
    if (!info)
        return -FI_ENOMEM;
    info->caps = CAPABILITIES & ~(hints->caps & KINDS ? ON_REQUEST & ~hints->caps : 0);
    *info->tx_attr = (struct fi_tx_attr){.caps = info->caps & (KINDS | TRANSMITTING),
                                         .op_flags = hints->tx_attr ? hints->tx_attr->op_flags : 0,
                                         .msg_order = ORDERS,
                                         .inject_size = INJECT_BYTES,
                                         .size = TRANSMIT_DEPTH,
                                         .iov_limit = PIECES_MAX,
                                         .rma_iov_limit = 1};
    *info->rx_attr = (struct fi_rx_attr){.caps = info->caps & (ON_REQUEST | RECEIVING),
                                         .op_flags = hints->rx_attr ? hints->rx_attr->op_flags : 0,
                                         .msg_order = ORDERS,
                                         .size = UINT16_MAX,
                                         .iov_limit = PIECES_MAX};
    *info->ep_attr = (struct fi_ep_attr){.type = FI_EP_RDM,
                                         .max_msg_size = INT64_MAX,
                                         .max_order_raw_size = INT64_MAX,
                                         .max_order_war_size = sizeof(uint64_t),
                                         .max_order_waw_size = INT64_MAX,
                                         .mem_tag_format = ANY_TAG_FORMAT,
                                         .tx_ctx_cnt = 1,
                                         .rx_ctx_cnt = 1};
    describe_domain(info->domain_attr,
                    hints->domain_attr ? hints->domain_attr : &(const struct fi_domain_attr){0}, info->caps);
    info->fabric_attr->fabric = hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
    info->fabric_attr->name = strdup(NAME);
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **result, void *context)
{
    static struct fi_ops object = {sizeof(object), object_free, UNSUPPORTED, UNSUPPORTED,
                                   UNSUPPORTED,    UNSUPPORTED, UNSUPPORTED};
    static struct fi_ops_fabric operations = {sizeof(operations), domain_open, UNSUPPORTED, UNSUPPORTED,
                                              UNSUPPORTED,        UNSUPPORTED, UNSUPPORTED};
    if (!(*result = malloc(sizeof(**result))))
        return -FI_ENOMEM;
    **result = (struct fid_fabric){{FI_CLASS_FABRIC, context, &object}, &operations, attributes->api_version};
    return 0;
}

static void clean_up(void)
{
}

EXPORT struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
    static struct fi_provider provider = {FI_VERSION(1, 0), .name = NAME, get_info, open_fabric, clean_up};
    /* The library passes over one that is older than the version that its caller asks for. */
    provider.fi_version = fi_version();
    return &provider;
}
