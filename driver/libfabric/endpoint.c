/* Choosing a provider, and opening its objects. */
#include "driver/libfabric/rdm.h"

#include "proto/base/text.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_PROVIDERS "efa,cxi,opx"

/* Returns libfabric's list for fi_freeinfo(), or NULL. */
static struct fi_info *list_offers(const char *provider)
{
    struct fi_info *hints = fi_allocinfo(), *offers = NULL;
    if (!hints)
        return NULL;
    hints->caps = FI_MSG;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
    int error = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &offers);
    fi_freeinfo(hints);
    return error == 0 ? offers : NULL;
}

static const char *device_of(const struct fi_info *offer)
{
    return offer->domain_attr->name;
}

static bool suits(const struct driver_settings *settings, const struct fi_info *offer)
{
    return (settings->provider || name_is_listed(DEFAULT_PROVIDERS, offer->fabric_attr->prov_name)) &&
           (!settings->device || name_is_listed(settings->device, device_of(offer))) &&
           offer->ep_attr->max_msg_size >= sizeof(struct rdm_buffer);
}

static int report_no_offer(const struct driver_settings *settings, struct reason *why)
{
    return fail(
        why, -ENODEV,
        "libfabric has no reliable endpoint from provider %s%s%s; `fi_info -t FI_EP_RDM` lists those it has",
        settings->provider ? settings->provider : "efa, cxi or opx", settings->device ? " in domain " : "",
        settings->device ? settings->device : "");
}

int rdm_find_ports(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                   struct reason *why)
{
    struct fi_info *offers = list_offers(settings->provider);
    int count = 0;
    for (const struct fi_info *offer = offers; offer && count < DRIVER_PORTS_MAX; offer = offer->next) {
        bool is_new = suits(settings, offer);
        for (int i = 0; i < count; i++)
            is_new &= strcmp(ports[i].device, device_of(offer)) != 0;
        if (!is_new)
            continue;
        struct driver_port port = {.merit = offer->nic && offer->nic->link_attr ? offer->nic->link_attr->speed
                                                                                : 0};
        snprintf(port.device, sizeof(port.device), "%s", device_of(offer));
        int at = count++;
        for (; at > 0 && ports[at - 1].merit < port.merit; at--)
            ports[at] = ports[at - 1];
        ports[at] = port;
    }
    fi_freeinfo(offers);
    return count > 0 ? count : report_no_offer(settings, why);
}

int rdm_choose_provider(struct rdm *rdm, const struct driver_settings *settings, struct reason *why)
{
    struct fi_info *offers = list_offers(settings->provider), *offer = offers;
    while (offer && !suits(settings, offer))
        offer = offer->next;
    rdm->info = offer ? fi_dupinfo(offer) : NULL;
    fi_freeinfo(offers);
    if (!rdm->info)
        return report_no_offer(settings, why);
    snprintf(rdm->base.description, sizeof(rdm->base.description), "%s (libfabric, %s)", device_of(rdm->info),
             rdm->info->fabric_attr->prov_name);
    return 0;
}

static int register_buffers(struct rdm *rdm)
{
    int mode = rdm->info->domain_attr->mr_mode;
    if (!(mode & FI_MR_LOCAL))
        return 0;
    int error = fi_mr_reg(rdm->domain, rdm->buffers, sizeof(*rdm->buffers) * 2 * RDM_BUFFERS,
                          FI_SEND | FI_RECV, 0, 0, 0, &rdm->region, NULL);
    if (error == 0 && (mode & FI_MR_ENDPOINT) &&
        (error = fi_mr_bind(rdm->region, &rdm->endpoint->fid, 0)) == 0)
        error = fi_mr_enable(rdm->region);
    rdm->descriptor = error == 0 ? fi_mr_desc(rdm->region) : NULL;
    return error;
}

int rdm_open_endpoint(struct rdm *rdm, struct reason *why)
{
    struct fi_cq_attr queue = {.size = (size_t)2 * RDM_BUFFERS, .format = FI_CQ_FORMAT_MSG};
    int error;
    if ((error = fi_fabric(rdm->info->fabric_attr, &rdm->fabric, NULL)) ||
        (error = fi_domain(rdm->fabric, rdm->info, &rdm->domain, NULL)) ||
        (error = fi_av_open(rdm->domain, &(struct fi_av_attr){0}, &rdm->addresses, NULL)) ||
        (error = fi_cq_open(rdm->domain, &queue, &rdm->completions, NULL)) ||
        (error = fi_endpoint(rdm->domain, rdm->info, &rdm->endpoint, NULL)) ||
        (error = fi_ep_bind(rdm->endpoint, &rdm->addresses->fid, 0)) ||
        (error = fi_ep_bind(rdm->endpoint, &rdm->completions->fid, FI_TRANSMIT | FI_RECV)) ||
        (error = fi_enable(rdm->endpoint)) || (error = register_buffers(rdm))) {
        rdm_close_endpoint(rdm);
        return fail(why, error == -FI_ENOMEM ? -ENOMEM : -ENETDOWN, "cannot open %s: %s%s",
                    rdm->base.description, fi_strerror(-error),
                    error == -FI_ENOMEM ? "; raise memlock (ulimit -l)" : "");
    }
    for (unsigned i = 0; i < RDM_BUFFERS; i++) {
        rdm_free_send(rdm, &rdm->buffers[i]);
        rdm_free_receive(rdm, &rdm->buffers[RDM_BUFFERS + i]);
    }
    rdm_post_receives(rdm);
    return 0;
}

#define CLOSE(object) ((object) ? fi_close(&(object)->fid) : 0, (object) = NULL)

/* RxM crashes if it finds a receive completed while it closes a connection. A read handles one of those,
 * which need not show as a completion of ours. */
static void discard_completions(struct rdm *rdm)
{
    for (unsigned reads = 0, quiet = 0; quiet < RDM_BUFFERS && reads < 16 * RDM_BUFFERS; reads++) {
        ssize_t count = fi_cq_read(rdm->completions, &(struct fi_cq_msg_entry){0}, 1);
        if (count == -FI_EAVAIL)
            fi_cq_readerr(rdm->completions, &(struct fi_cq_err_entry){0}, 0);
        quiet = count == -FI_EAGAIN ? quiet + 1 : 0;
    }
}

void rdm_close_endpoint(struct rdm *rdm)
{
    if (rdm->endpoint && rdm->completions)
        discard_completions(rdm);
    CLOSE(rdm->endpoint);
    CLOSE(rdm->region);
    CLOSE(rdm->completions);
    CLOSE(rdm->addresses);
    CLOSE(rdm->domain);
    CLOSE(rdm->fabric);
    rdm->free_sends = rdm->free_receives = NULL;
    rdm->free_count = 0;
    LIST_FOR_EACH (node, &rdm->links) {
        struct rdm_link *link = CONTAINER_OF(node, struct rdm_link, in_driver);
        rdm_break(link, "its endpoint was closed");
        memset(link->arrived, 0, sizeof(link->arrived));
        for (uint32_t at = link->posted; at != link->queued; at++)
            link->queue[at % RDM_QUEUE_MAX].message = NULL;
    }
}
