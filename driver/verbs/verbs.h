/* The verbs driver. A link is one reliable connection. All links share a protection domain, a completion
 * queue, a receive queue and a pool of buffers, so a node's memory is bounded however many peers it has. */
#pragma once

#include "driver/verbs/device.h"
#include "proto/base/clock.h"
#include "proto/base/list.h"

#define VERBS_QUEUE_MAX 128
#define VERBS_BATCH_MAX 16
#define VERBS_SLAB 256 /* buffers that are registered together */
#define VERBS_SLABS 17
#define VERBS_NO_BUFFER UINT32_MAX
/* In a work request's id, beside the buffer's number. A send's id is its number on its link. */
#define VERBS_RECEIVE_ID (1ULL << 63)

/* What a work request holds until it, or a later one, completes. */
struct verbs_held {
    uint32_t buffer;
    struct driver_access *access;
};

struct verbs_link {
    struct driver_link base;
    struct ibv_qp *qp;
    uint32_t qp_number;
    uint32_t first_packet;
    uint32_t depth;
    uint32_t inline_max;
    const char *cause; /* why it broke, or NULL */
    bool reported;
    struct list in_driver;
    int64_t destroy_at; /* 0 until it is closed */

    uint32_t reserved; /* a buffer, between reserve() and send() */
    uint32_t buffers;
    uint32_t accesses;
    uint32_t queued, completed, last_signalled; /* counts of work requests that only grow */
    struct verbs_held held[VERBS_QUEUE_MAX];
    uint32_t batch_length; /* the newest of the queued, which are not posted yet */
    struct ibv_send_wr batch[VERBS_BATCH_MAX];
    struct ibv_sge pieces[VERBS_BATCH_MAX];
};

struct verbs {
    struct driver base;
    struct verbs_device device;
    struct driver_settings settings;
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    struct ibv_cq *completions;
    struct ibv_srq *receives;
    uint32_t completion_room; /* work requests that can still be queued, were every one to fail */

    bool has_news; /* a link has broken, or waits to be destroyed */
    unsigned polls;

    unsigned char *buffers; /* a slab for sends, and then those for receives */
    struct ibv_mr *slabs[VERBS_SLABS];
    uint32_t send_count, receive_count, receives_max;
    uint32_t *free_buffers;
    uint32_t free_count;
    uint64_t locked_bytes; /* with all that buffers and queues may come to */

    struct list links;
    uint32_t link_count;
    void *by_qp_number; /* a tsearch tree of the links that are not closed */
};

struct verbs_memory {
    struct driver_memory base;
    struct ibv_mr *region;
};

static inline struct verbs *verbs_of(const struct verbs_link *link)
{
    return (struct verbs *)link->base.driver;
}

static inline unsigned char *verbs_buffer(const struct verbs *verbs, uint32_t number)
{
    return verbs->buffers + (size_t)number * DRIVER_MESSAGE_MAX;
}

static inline uint32_t verbs_buffer_key(const struct verbs *verbs, uint32_t number)
{
    return verbs->slabs[number / VERBS_SLAB]->lkey;
}

int verbs_prepare_rank(bool is_restored, struct reason *why);

uint64_t verbs_memory_needed(void);
/* Shares the memory that may be locked out among buffers and queues, and makes them. */
int verbs_make_queues(struct verbs *verbs, struct reason *why);
void verbs_destroy_queues(struct verbs *verbs);
/* If the links have outgrown those that are posted, and there is room. */
void verbs_add_receives(struct verbs *verbs);
int verbs_register_memory(struct driver *driver, const struct driver_range *range,
                          struct driver_memory **result, struct reason *why);
void verbs_deregister_memory(struct driver *driver, struct driver_memory *memory);

int verbs_open_link(struct driver *driver, void *context, struct driver_link **result,
                    struct driver_card *card, struct reason *why);
int verbs_connect_link(struct driver_link *base, const struct driver_card *card, int socket,
                       struct reason *why);
void verbs_close_link(struct driver_link *base);
void verbs_destroy_link(struct verbs_link *link);
struct verbs_link *verbs_find_link(const struct verbs *verbs, uint32_t qp_number);
/* The next poll reports it. */
void verbs_break(struct verbs_link *link, const char *cause);
void verbs_break_all(struct verbs *verbs, const char *cause);
/* Breaks every link if the port is down, or is no longer where their peers think. */
int verbs_review_port(struct verbs *verbs, struct reason *why);

void *verbs_reserve(struct driver_link *base);
void verbs_send(struct driver_link *base, size_t length);
int verbs_put(struct driver_link *base, struct driver_access *access);
int verbs_get(struct driver_link *base, struct driver_access *access);
void verbs_flush(struct driver_link *base);
/* Releases what is held by the work requests before `end`. */
void verbs_complete_until(struct verbs_link *link, uint32_t end, int error);

int verbs_post_receives(struct verbs *verbs, const uint32_t *buffers, size_t count);
int verbs_poll(struct driver *driver);
void verbs_arm(struct driver *driver);
