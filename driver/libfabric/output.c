/* A link's queue, and cutting it into packets. */
#include "driver/libfabric/rdm.h"

#include <string.h>

#define MESSAGES_QUEUED_MAX 16
/* A queued message holds a buffer, so some must be left for the puts that it waits behind. */
#define BUFFERS_KEPT (RDM_BUFFERS / 8)

static struct rdm_item *item_at(struct rdm_link *link, uint32_t number)
{
    return &link->queue[number % RDM_QUEUE_MAX];
}

static struct rdm_buffer *take_buffer(struct rdm *rdm)
{
    struct rdm_buffer *buffer = rdm->free_sends;
    rdm->free_sends = buffer->next;
    rdm->free_count--;
    return buffer;
}

static void enqueue(struct rdm_link *link, struct rdm_item item)
{
    *item_at(link, link->queued++) = item;
    link->base.driver->counters.work_requests += item.header.kind != RDM_ANSWER;
}

/* The rest of the queue is for answers. */
static bool has_room(const struct rdm_link *link)
{
    return !link->cause && link->queued - link->retired < RDM_QUEUE_MAX / 2;
}

void *rdm_reserve(struct driver_link *base)
{
    struct rdm_link *link = (struct rdm_link *)base;
    if (link->messages == MESSAGES_QUEUED_MAX)
        rdm_flush(base);
    bool fits =
        has_room(link) && link->messages < MESSAGES_QUEUED_MAX && rdm_of(link)->free_count > BUFFERS_KEPT;
    link->reserved = fits ? take_buffer(rdm_of(link)) : NULL;
    return fits ? link->reserved->bytes : NULL;
}

void rdm_send(struct driver_link *base, size_t length)
{
    struct rdm_link *link = (struct rdm_link *)base;
    link->messages++;
    enqueue(link,
            (struct rdm_item){{.kind = RDM_MESSAGE, .length = (uint32_t)length}, .message = link->reserved});
}

static int start_access(struct rdm_link *link, enum rdm_kind kind, struct driver_access *access)
{
    if (!has_room(link) || link->accesses == DRIVER_ACCESSES_MAX)
        return -EAGAIN;
    link->accesses++;
    if (kind == RDM_GET)
        link->gets[link->gets_queued++ % DRIVER_ACCESSES_MAX] = access;
    struct rdm_header header = {.kind = kind,
                                .length = (uint32_t)access->length,
                                .key = access->remote_key,
                                .address = access->remote_address};
    enqueue(link, (struct rdm_item){header, .put = kind == RDM_PUT ? access : NULL});
    return 0;
}

int rdm_put(struct driver_link *base, struct driver_access *access)
{
    return start_access((struct rdm_link *)base, RDM_PUT, access);
}

int rdm_get(struct driver_link *base, struct driver_access *access)
{
    return start_access((struct rdm_link *)base, RDM_GET, access);
}

void rdm_answer_get(struct rdm_link *link, const struct rdm_header *request)
{
    if (link->answers == DRIVER_ACCESSES_MAX || link->queued - link->retired == RDM_QUEUE_MAX) {
        rdm_break(link, "the peer has too many gets under way");
        return;
    }
    struct rdm_item answer = {.header = *request};
    answer.header.kind = RDM_ANSWER;
    link->answers++;
    enqueue(link, answer);
}

/* Returns whether the provider has taken it. */
static bool post(struct rdm_link *link, struct rdm_buffer *buffer, bool has_more)
{
    struct rdm *rdm = rdm_of(link);
    struct rdm_header *header = &buffer->header;
    header->token = link->peer_token;
    header->sequence = link->sent;
    header->taken = link->taken;
    struct iovec piece = {header, sizeof(*header) + (header->kind == RDM_GET ? 0 : header->length)};
    struct fi_msg message = {&piece, &rdm->descriptor, 1, link->peer, &buffer->context, 0};
    ssize_t error = fi_sendmsg(rdm->endpoint, &message, FI_COMPLETION | (has_more ? FI_MORE : 0));
    if (error != 0 && error != -FI_EAGAIN)
        rdm_break(link, fi_strerror((int)-error));
    if (error != 0)
        return false;
    buffer->link = link;
    link->taken_told = link->taken;
    link->sent += header->kind != RDM_CREDIT;
    rdm->base.counters.doorbells += !has_more;
    return true;
}

static bool post_new(struct rdm_link *link, const struct rdm_header *header, const void *bytes)
{
    struct rdm *rdm = rdm_of(link);
    if (rdm->free_count == 0)
        return false;
    struct rdm_buffer *buffer = take_buffer(rdm);
    buffer->header = *header;
    if (bytes)
        memcpy(buffer->bytes, bytes, header->length);
    bool is_posted = post(link, buffer, false);
    if (!is_posted)
        rdm_free_send(rdm, buffer);
    return is_posted;
}

static bool post_message(struct rdm_link *link, struct rdm_item *item)
{
    bool has_more = link->posted + 1 != link->queued && item_at(link, link->posted + 1)->message &&
                    link->sent + 1 - link->peer_taken < RDM_WINDOW;
    item->message->header = item->header;
    if (!post(link, item->message, has_more))
        return false;
    link->messages--;
    link->posted++;
    return true;
}

static bool post_piece(struct rdm_link *link, struct rdm_item *item)
{
    struct rdm_header piece = item->header;
    const void *bytes = NULL;
    if (piece.kind == RDM_PUT) {
        bytes = (char *)item->put->bytes + (item->put->length - piece.length);
    } else if (piece.kind == RDM_ANSWER) {
        bytes = (void *)piece.address;
        if (!keys_find(&rdm_of(link)->keys, piece.key, piece.address, piece.length)) {
            rdm_break(link, "the peer named memory that is not registered");
            return false;
        }
    }
    piece.length = bytes ? (uint32_t)min_u64(piece.length, DRIVER_MESSAGE_MAX) : piece.length;
    if (!post_new(link, &piece, bytes))
        return false;
    item->header.address += piece.length;
    item->header.length -= piece.length;
    link->posted += item->header.length == 0;
    link->answers -= item->header.length == 0 && piece.kind == RDM_ANSWER;
    return true;
}

void rdm_flush(struct driver_link *base)
{
    struct rdm_link *link = (struct rdm_link *)base;
    bool goes = true;
    while (goes && !link->cause && link->posted != link->queued &&
           link->sent - link->peer_taken < RDM_WINDOW) {
        struct rdm_item *item = item_at(link, link->posted);
        goes = item->message ? post_message(link, item) : post_piece(link, item);
    }
    if (!link->cause && link->taken - link->taken_told >= RDM_WINDOW / 2)
        goes &= post_new(link, &(struct rdm_header){.kind = RDM_CREDIT}, NULL);
    base->is_blocked = link->posted != link->queued;
    /* One that waits for credit is marked when that comes. */
    if (!goes || link->retired != link->posted)
        rdm_mark_busy(link);
}

int rdm_retire(struct rdm_link *link)
{
    int count = 0;
    while (link->retired != link->posted) {
        struct driver_access *put = item_at(link, link->retired++)->put;
        link->accesses -= put != NULL;
        if (put)
            link->base.driver->events->accessed(put, 0);
        count++;
    }
    return count;
}

void rdm_cancel_output(struct rdm_link *link)
{
    struct rdm *rdm = rdm_of(link);
    for (struct rdm_buffer *buffer = rdm->buffers; buffer < rdm->buffers + RDM_BUFFERS; buffer++) {
        if (buffer->link != link)
            continue;
        buffer->link = NULL;
        buffer->is_orphan = true;
        rdm->orphans++;
    }
    for (uint32_t at = link->posted; at != link->queued; at++)
        if (item_at(link, at)->message)
            rdm_free_send(rdm, item_at(link, at)->message);
    for (uint32_t at = link->retired; at != link->queued; at++)
        if (item_at(link, at)->put)
            rdm->base.events->accessed(item_at(link, at)->put, -ECANCELED);
    while (link->gets_answered != link->gets_queued)
        rdm->base.events->accessed(link->gets[link->gets_answered++ % DRIVER_ACCESSES_MAX], -ECANCELED);
}
