/* Completions and arriving packets. Nothing in a packet is trusted. */
#include "driver/libfabric/rdm.h"

#include "proto/base/clock.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#define COMPLETIONS_PER_POLL 32
#define POLLS_PER_SOCKET_CHECK 1024
#define NAP_SHORTEST (20 * MICROSECOND)
#define NAP_LONGEST MILLISECOND

void rdm_post_receives(struct rdm *rdm)
{
    for (struct rdm_buffer *buffer; (buffer = rdm->free_receives); rdm->free_receives = buffer->next)
        if (fi_recv(rdm->endpoint, &buffer->header, sizeof(buffer->header) + sizeof(buffer->bytes),
                    rdm->descriptor, FI_ADDR_UNSPEC, &buffer->context) != 0)
            return;
}

static bool take_answer(struct rdm_link *link, const struct rdm_buffer *packet)
{
    struct driver_access *get = link->gets[link->gets_answered % DRIVER_ACCESSES_MAX];
    if (link->gets_answered == link->gets_queued ||
        packet->header.length > get->length - link->answered_bytes)
        return false;
    memcpy((char *)get->bytes + link->answered_bytes, packet->bytes, packet->header.length);
    if ((link->answered_bytes += packet->header.length) == get->length) {
        link->answered_bytes = 0;
        link->gets_answered++;
        link->accesses--;
        link->base.driver->events->accessed(get, 0);
    }
    return true;
}

static void take_packet(struct rdm_link *link, const struct rdm_buffer *packet)
{
    const struct rdm_header *header = &packet->header;
    if (header->kind == RDM_MESSAGE && header->length % DRIVER_MESSAGE_UNIT == 0)
        link->base.driver->events->received(link->base.context, packet->bytes, header->length);
    else if (header->kind == RDM_GET)
        rdm_answer_get(link, header);
    else if (header->kind == RDM_PUT &&
             keys_find(&rdm_of(link)->keys, header->key, header->address, header->length))
        memcpy((void *)header->address, packet->bytes, header->length);
    else if (header->kind == RDM_PUT)
        rdm_break(link, "the peer named memory that is not registered");
    else if (header->kind != RDM_ANSWER || !take_answer(link, packet))
        rdm_break(link, "the peer sent a malformed message");
}

/* Returns whether the link has kept the buffer. */
static bool on_packet(struct rdm_link *link, struct rdm_buffer *packet, size_t length)
{
    const struct rdm_header *header = &packet->header;
    struct rdm_buffer **slot = &link->arrived[header->sequence % RDM_WINDOW];
    rdm_mark_busy(link);
    if (header->taken - link->peer_taken <= link->sent - link->peer_taken)
        link->peer_taken = header->taken;
    if (header->kind == RDM_CREDIT)
        return false;
    if (length != (header->kind == RDM_GET ? 0 : header->length) ||
        header->sequence - link->taken >= RDM_WINDOW || *slot) {
        rdm_break(link, "the peer sent a malformed message");
        return false;
    }
    *slot = packet;
    while (!link->cause && *(slot = &link->arrived[link->taken % RDM_WINDOW])) {
        take_packet(link, *slot);
        rdm_free_receive(rdm_of(link), *slot);
        *slot = NULL;
        link->taken++;
    }
    return true;
}

static bool is_send(const struct rdm *rdm, const struct rdm_buffer *buffer)
{
    return buffer < rdm->buffers + RDM_BUFFERS;
}

static void on_completion(struct rdm *rdm, struct rdm_buffer *buffer, size_t length)
{
    if (is_send(rdm, buffer)) {
        rdm_free_send(rdm, buffer);
        return;
    }
    struct rdm_link *link = length < sizeof(buffer->header) ? NULL : rdm_find_link(rdm, buffer->header.token);
    if (!link || link->cause || link->socket < 0 || !on_packet(link, buffer, length - sizeof(buffer->header)))
        rdm_free_receive(rdm, buffer);
}

static void on_failure(struct rdm *rdm)
{
    struct fi_cq_err_entry failure = {0};
    if (fi_cq_readerr(rdm->completions, &failure, 0) != 1)
        return;
    struct rdm_buffer *buffer = failure.op_context;
    if (buffer < rdm->buffers || buffer >= rdm->buffers + (ptrdiff_t)2 * RDM_BUFFERS)
        return; /* it is one of the provider's own */
    if (buffer->link)
        rdm_break(buffer->link, fi_strerror(failure.err));
    else if (!is_send(rdm, buffer) && failure.err != FI_ETRUNC) /* any link may have lost a packet */
        rdm_break_all(rdm, fi_strerror(failure.err));
    on_completion(rdm, buffer, 0);
}

static int take_completions(struct rdm *rdm)
{
    struct fi_cq_msg_entry completions[COMPLETIONS_PER_POLL];
    ssize_t count = fi_cq_read(rdm->completions, completions, COMPLETIONS_PER_POLL);
    for (ssize_t i = 0; i < count; i++)
        on_completion(rdm, completions[i].op_context, completions[i].len);
    if (count == -FI_EAVAIL)
        on_failure(rdm);
    else if (count < 0 && count != -FI_EAGAIN)
        rdm_close_endpoint(rdm);
    rdm_post_receives(rdm);
    return count < 0 ? count != -FI_EAGAIN : (int)count;
}

static void check_sockets(const struct rdm *rdm)
{
    struct epoll_event closed[COMPLETIONS_PER_POLL];
    for (int i = epoll_wait(rdm->sockets, closed, COMPLETIONS_PER_POLL, 0); i-- > 0;)
        rdm_break(closed[i].data.ptr, "the peer closed the connection");
}

static int serve_busy_links(struct rdm *rdm)
{
    int events = 0;
    struct list end;
    list_append(&rdm->busy, &end);
    while (rdm->busy.next != &end) {
        struct rdm_link *link = CONTAINER_OF(rdm->busy.next, struct rdm_link, in_busy);
        list_detach(&link->in_busy);
        rdm_flush(&link->base);
        events += rdm_retire(link);
        if (link->cause && !link->reported) {
            link->reported = true;
            rdm->base.events->broken(link->base.context, link->cause);
            events++;
        }
    }
    list_remove(&end);
    return events;
}

int rdm_poll(struct driver *driver)
{
    struct rdm *rdm = (struct rdm *)driver;
    if (++rdm->polls % POLLS_PER_SOCKET_CHECK == 0)
        check_sockets(rdm);
    int events = rdm->endpoint ? take_completions(rdm) : 0;
    events += serve_busy_links(rdm);
    rdm->nap = events > 0 ? 0 : rdm->nap;
    return events;
}

/* Most of these providers have no descriptor to wait on, and make progress only when they are polled. */
void rdm_arm(struct driver *driver)
{
    struct rdm *rdm = (struct rdm *)driver;
    check_sockets(rdm);
    rdm->nap = (int64_t)min_u64(max_u64((uint64_t)rdm->nap * 5 / 4, NAP_SHORTEST), NAP_LONGEST);
    timerfd_settime(driver->fd, 0, &(struct itimerspec){.it_value.tv_nsec = rdm->nap}, NULL);
}
