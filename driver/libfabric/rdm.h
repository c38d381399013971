/* The libfabric driver. All links share one reliable-datagram endpoint, which is the kind that EFA, Slingshot
 * and Omni-Path have. It knows no connections, so a link is a token, a sequence and a window of credit.
 *
 * Puts and gets travel in packets, and are copied at both ends. A provider cannot be told to refuse one
 * peer's RMA, which might then land after its link was closed. */
#pragma once

#include "driver/keys.h"
#include "proto/base/list.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define RDM_BUFFERS 256 /* for sends, and again for receives */
#define RDM_WINDOW 32   /* a provider would keep what nobody receives without bound */
#define RDM_QUEUE_MAX 256

enum rdm_kind {
    RDM_MESSAGE = 1,
    RDM_PUT,
    RDM_GET, /* has no bytes */
    RDM_ANSWER,
    RDM_CREDIT, /* is outside the sequence */
};

struct rdm_header {
    uint64_t token; /* the receiving link's */
    uint32_t kind;
    uint32_t length;
    uint32_t sequence;
    uint32_t taken; /* how many of the receiver's packets the sender has dealt with */
    uint64_t key, address;
};

struct rdm_buffer {
    _Alignas(CACHE_LINE) struct fi_context2 context; /* the provider's */
    struct rdm_buffer *next;
    struct rdm_link *link; /* of a send under way, until that closes */
    bool is_orphan;
    struct rdm_header header;
    unsigned char bytes[DRIVER_MESSAGE_MAX];
};

/* What waits to be sent, in as many packets as it takes. */
struct rdm_item {
    struct rdm_header header; /* says what is left of it */
    struct rdm_buffer *message;
    struct driver_access *put;
};

struct rdm_link {
    struct driver_link base;
    struct list in_driver, in_busy;
    uint64_t token, peer_token;
    fi_addr_t peer;
    int socket;        /* only tells that the peer has closed */
    const char *cause; /* why it broke, or NULL */
    bool reported;
    struct rdm_buffer *reserved; /* between reserve() and send() */

    /* Counts that only grow; the arrays are circular. */
    uint32_t queued, posted, retired; /* items */
    uint32_t sent, peer_taken, taken, taken_told;
    uint32_t gets_queued, gets_answered;
    uint32_t messages, accesses, answers; /* these also fall */
    size_t answered_bytes;
    struct rdm_item queue[RDM_QUEUE_MAX];
    struct driver_access *gets[DRIVER_ACCESSES_MAX];
    struct rdm_buffer *arrived[RDM_WINDOW]; /* providers match in order, but may complete out of it */
};

struct rdm {
    struct driver base;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_ep *endpoint; /* NULL if it could not be opened again */
    struct fid_mr *region;
    void *descriptor;

    struct rdm_buffer *buffers; /* those for sends come first */
    struct rdm_buffer *free_sends, *free_receives;
    uint32_t free_count;
    uint32_t orphans; /* sends that closed links have left with the provider */

    struct keys keys;
    struct list links;
    struct list busy; /* links that the next poll must look at */
    void *by_token;   /* a tsearch tree */
    int sockets;      /* an epoll set */
    unsigned polls;
    int64_t nap;
};

static inline struct rdm *rdm_of(const struct rdm_link *link)
{
    return (struct rdm *)link->base.driver;
}

static inline void rdm_mark_busy(struct rdm_link *link)
{
    if (list_is_empty(&link->in_busy))
        list_append(&rdm_of(link)->busy, &link->in_busy);
}

/* The next poll reports it. */
static inline void rdm_break(struct rdm_link *link, const char *cause)
{
    link->cause = link->cause ? link->cause : cause;
    rdm_mark_busy(link);
}

static inline void rdm_free_send(struct rdm *rdm, struct rdm_buffer *buffer)
{
    rdm->orphans -= buffer->is_orphan;
    buffer->is_orphan = false;
    buffer->link = NULL;
    buffer->next = rdm->free_sends;
    rdm->free_sends = buffer;
    rdm->free_count++;
}

static inline void rdm_free_receive(struct rdm *rdm, struct rdm_buffer *buffer)
{
    buffer->next = rdm->free_receives;
    rdm->free_receives = buffer;
}

int rdm_find_ports(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                   struct reason *why);
int rdm_choose_provider(struct rdm *rdm, const struct driver_settings *settings, struct reason *why);
/* Every buffer is then free. */
int rdm_open_endpoint(struct rdm *rdm, struct reason *why);
void rdm_close_endpoint(struct rdm *rdm);

struct rdm_link *rdm_find_link(const struct rdm *rdm, uint64_t token);
void rdm_break_all(struct rdm *rdm, const char *cause);

void *rdm_reserve(struct driver_link *base);
void rdm_send(struct driver_link *base, size_t length);
int rdm_put(struct driver_link *base, struct driver_access *access);
int rdm_get(struct driver_link *base, struct driver_access *access);
void rdm_answer_get(struct rdm_link *link, const struct rdm_header *request);
void rdm_flush(struct driver_link *base);
/* Reports the puts that have left. Returns their number. */
int rdm_retire(struct rdm_link *link);
void rdm_cancel_output(struct rdm_link *link);

void rdm_post_receives(struct rdm *rdm);
int rdm_poll(struct driver *driver);
void rdm_arm(struct driver *driver);
