/* A link's queue of packets, which one system call writes. */
#include "driver/tcp/tcp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define PACKETS_PER_WRITE 64
/* From here on, lending the kernel the pages beats having it copy them, though it takes a system call more.
 */
#define LEND_MIN (32 * KIB)

static struct tcp_packet *packet_at(struct tcp_link *link, uint32_t number)
{
    return &link->queue[number % TCP_QUEUE_MAX];
}

static size_t body_length(const struct tcp_packet *packet)
{
    return packet->header.kind == TCP_GET ? 0 : packet->header.length;
}

static void enqueue(struct tcp_link *link, struct tcp_packet packet)
{
    *packet_at(link, link->queued++) = packet;
    link->base.driver->counters.work_requests++;
}

/* Answers cannot wait, so their room is kept back. */
static bool has_room(const struct tcp_link *link)
{
    return !link->cause && link->queued - link->retired < TCP_QUEUE_MAX - DRIVER_ACCESSES_MAX;
}

void *tcp_reserve(struct driver_link *base)
{
    struct tcp_link *link = (struct tcp_link *)base;
    if (link->messages_queued == link->messages_written)
        link->messages_queued = link->messages_written = 0; /* the first buffer is the one in cache */
    if (!has_room(link) || link->messages_queued - link->messages_written == TCP_MESSAGE_BUFFERS)
        return NULL;
    return link->messages[link->messages_queued % TCP_MESSAGE_BUFFERS];
}

void tcp_send(struct driver_link *base, size_t length)
{
    struct tcp_link *link = (struct tcp_link *)base;
    enqueue(link,
            (struct tcp_packet){.header = {.kind = TCP_MESSAGE, .length = (uint32_t)length},
                                .bytes = link->messages[link->messages_queued++ % TCP_MESSAGE_BUFFERS]});
}

static int start_access(struct tcp_link *link, enum tcp_kind kind, struct driver_access *access)
{
    if (!has_room(link) || link->accesses == DRIVER_ACCESSES_MAX)
        return -EAGAIN;
    link->accesses++;
    if (kind == TCP_GET)
        link->gets[link->gets_queued++ % DRIVER_ACCESSES_MAX] = access;
    enqueue(link, (struct tcp_packet){
                      .header = {kind, (uint32_t)access->length, access->remote_key, access->remote_address},
                      .bytes = access->bytes,
                      .access = kind == TCP_PUT ? access : NULL,
                      .memory = kind == TCP_PUT ? access->memory : NULL});
    return 0;
}

int tcp_put(struct driver_link *base, struct driver_access *access)
{
    return start_access((struct tcp_link *)base, TCP_PUT, access);
}

int tcp_get(struct driver_link *base, struct driver_access *access)
{
    return start_access((struct tcp_link *)base, TCP_GET, access);
}

void tcp_answer_get(struct tcp_link *link, const struct tcp_header *request,
                    const struct driver_memory *memory)
{
    if (link->answers == DRIVER_ACCESSES_MAX || link->queued - link->retired == TCP_QUEUE_MAX) {
        tcp_break(link, "the peer asks for more than it reads");
        return;
    }
    link->answers++;
    enqueue(link, (struct tcp_packet){.header = {.kind = TCP_GET_ANSWER, .length = request->length},
                                      .bytes = (void *)request->address,
                                      .memory = memory});
}

static bool is_lent(const struct tcp_link *link, const struct tcp_packet *packet)
{
    return packet->memory &&
           (packet->memory->range.fd >= 0 ? packet->header.length >= LEND_MIN : tcp_may_pipe(link, packet));
}

/* Lending takes several system calls, and each would otherwise end in a small packet of its own. */
static void set_corked(struct tcp_link *link, bool is_corked)
{
    if (link->is_corked != is_corked)
        setsockopt(link->socket, IPPROTO_TCP, TCP_CORK, &(int){is_corked}, sizeof(int));
    link->is_corked = is_corked;
}

/* Each of these two returns what the system call does, and gives how much it tried to write. */

static ssize_t write_batch(struct tcp_link *link, size_t *total)
{
    struct iovec pieces[2 * PACKETS_PER_WRITE];
    struct msghdr batch = {.msg_iov = pieces};
    size_t skip = link->written_bytes;
    bool lending_follows = false;
    for (uint32_t at = link->written;
         at != link->queued && at - link->written < PACKETS_PER_WRITE && !lending_follows; at++) {
        struct tcp_packet *packet = packet_at(link, at);
        lending_follows = is_lent(link, packet);
        struct iovec parts[] = {{&packet->header, sizeof(packet->header)},
                                {packet->bytes, lending_follows ? 0 : body_length(packet)}};
        for (size_t i = 0; i < ARRAY_LENGTH(parts); i++) {
            size_t skipped = min_u64(skip, parts[i].iov_len);
            skip -= skipped;
            if (skipped == parts[i].iov_len)
                continue;
            pieces[batch.msg_iovlen] =
                (struct iovec){(char *)parts[i].iov_base + skipped, parts[i].iov_len - skipped};
            *total += pieces[batch.msg_iovlen++].iov_len;
        }
    }
    if (lending_follows)
        set_corked(link, true);
    return raw_syscall(SYS_sendmsg, link->socket, (long)&batch, MSG_NOSIGNAL);
}

static ssize_t lend_body(struct tcp_link *link, size_t *total)
{
    const struct tcp_packet *packet = packet_at(link, link->written);
    const struct driver_range *range = &packet->memory->range;
    size_t done = link->written_bytes - sizeof(packet->header);
    if (range->fd < 0)
        return tcp_write_through_pipe(link, (char *)packet->bytes + done, packet->header.length - done,
                                      total);
    off_t offset = (off_t)(range->offset + (size_t)((char *)packet->bytes - (char *)range->base) + done);
    *total = packet->header.length - done;
    return raw_syscall6(SYS_sendfile, link->socket, range->fd, (long)&offset, (long)*total, 0, 0);
}

static void note_written(struct tcp_link *link, size_t bytes)
{
    link->written_bytes += bytes;
    for (; link->written != link->queued; link->written++) {
        const struct tcp_packet *packet = packet_at(link, link->written);
        size_t length = sizeof(packet->header) + body_length(packet);
        if (link->written_bytes < length)
            break;
        link->written_bytes -= length;
        link->messages_written += packet->header.kind == TCP_MESSAGE;
        link->answers -= packet->header.kind == TCP_GET_ANSWER;
        if (link->retired == link->written && !packet->access)
            link->retired++;
        else
            tcp_of(link)->has_news = true;
    }
}

static void set_blocked(struct tcp_link *link, bool blocked)
{
    struct epoll_event event = {.events = EPOLLIN | (blocked ? EPOLLOUT : 0), .data.ptr = link};
    if (link->base.is_blocked != blocked)
        epoll_ctl(link->base.driver->fd, EPOLL_CTL_MOD, link->socket, &event);
    link->base.is_blocked = blocked;
}

void tcp_flush(struct driver_link *base)
{
    struct tcp_link *link = (struct tcp_link *)base;
    bool is_full = false;
    while (!link->cause && !is_full && link->written != link->queued) {
        size_t total = 0;
        bool lends =
            is_lent(link, packet_at(link, link->written)) && link->written_bytes >= sizeof(struct tcp_header);
        ssize_t written = lends ? lend_body(link, &total) : write_batch(link, &total);
        if (written < 0 && written != -EAGAIN && written != -EINTR)
            tcp_break(link, errno_text((int)written));
        if (written > 0) {
            base->driver->counters.doorbells++;
            note_written(link, (size_t)written);
        }
        is_full = written != (ssize_t)total;
    }
    set_corked(link, false);
    if (!link->cause)
        set_blocked(link, is_full);
}

static int retire_until(struct tcp_link *link, const uint32_t *end, int error)
{
    int count = 0;
    while (link->retired != *end) {
        struct driver_access *access = packet_at(link, link->retired++)->access;
        if (access) {
            link->accesses--;
            link->base.driver->events->accessed(access, error);
            count++;
        }
    }
    return count;
}

int tcp_retire(struct tcp_link *link)
{
    return retire_until(link, &link->written, 0);
}

void tcp_cancel_accesses(struct tcp_link *link)
{
    retire_until(link, &link->queued, -ECANCELED);
    while (link->gets_answered != link->gets_queued)
        link->base.driver->events->accessed(link->gets[link->gets_answered++ % DRIVER_ACCESSES_MAX],
                                            -ECANCELED);
}
