/* Reading a link's stream. Nothing in it is trusted. */
#include "driver/tcp/tcp.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

/* What is read along with a header may be the start of a put, and then has to be copied. */
#define READ_AHEAD (4 * KIB)
#define READS_PER_TURN 8

static struct driver_access *oldest_get(const struct tcp_link *link)
{
    return link->gets_answered == link->gets_queued ? NULL
                                                    : link->gets[link->gets_answered % DRIVER_ACCESSES_MAX];
}

static void note_landed(struct tcp_link *link, size_t length)
{
    link->landing += length;
    link->landing_left -= length;
    if (link->landing_left > 0 || link->landing_memory)
        return;
    struct driver_access *get = oldest_get(link);
    link->gets_answered++;
    link->accesses--;
    link->base.driver->events->accessed(get, 0);
}

static void on_access(struct tcp_link *link, const struct tcp_header *header)
{
    const struct driver_access *get = oldest_get(link);
    const struct driver_memory *memory =
        keys_find(&tcp_of(link)->keys, header->key, header->address, header->length);
    if (header->kind == TCP_GET_ANSWER && get && get->length == header->length) {
        link->landing = get->bytes;
        link->landing_left = header->length;
        link->landing_memory = NULL;
    } else if (header->kind == TCP_PUT && memory) {
        link->landing = (unsigned char *)header->address;
        link->landing_left = header->length;
        link->landing_memory = memory;
    } else if (header->kind == TCP_GET && memory) {
        tcp_answer_get(link, header, memory);
    } else {
        tcp_break(link, "the peer named memory that is not registered");
    }
}

/* Returns how many of the bytes at `start` it has used, or 0 if it needs more. */
static size_t take(struct tcp_link *link, size_t start)
{
    const unsigned char *bytes = link->input + start;
    size_t length = link->input_length - start;
    if (link->landing_left > 0) {
        length = min_u64(length, link->landing_left);
        memcpy(link->landing, bytes, length);
        note_landed(link, length);
        return length;
    }
    struct tcp_header header;
    if (length < sizeof(header))
        return 0;
    memcpy(&header, bytes, sizeof(header));
    if (header.kind != TCP_MESSAGE) {
        on_access(link, &header);
        return sizeof(header);
    }
    if (header.length > DRIVER_MESSAGE_MAX || header.length % DRIVER_MESSAGE_UNIT != 0) {
        tcp_break(link, "the peer sent a malformed message");
        return 0;
    }
    if (length - sizeof(header) < header.length)
        return 0;
    /* A put of any length may have come before it. The header's place is free to slide into. */
    const void *message = bytes + sizeof(header);
    if (start % DRIVER_MESSAGE_UNIT != 0)
        message = memmove(link->input + round_up(start, DRIVER_MESSAGE_UNIT), message, header.length);
    link->base.driver->events->received(link->base.context, message, header.length);
    return sizeof(header) + header.length;
}

static void take_all(struct tcp_link *link)
{
    size_t start = 0;
    for (size_t used = 1; used > 0 && start < link->input_length && !link->cause; start += used)
        used = take(link, start);
    link->input_length -= start;
    memmove(link->input, link->input + start, link->input_length);
}

bool tcp_read(struct tcp_link *link)
{
    int reads = 0;
    for (bool more = true; more && reads < READS_PER_TURN && !link->cause; reads++) {
        /* Only a message is ever left unfinished in the buffer. */
        size_t room = link->input_length > 0 ? TCP_INPUT_BYTES - link->input_length : READ_AHEAD;
        struct iovec pieces[] = {{link->landing, link->landing_left},
                                 {link->input + link->input_length, room}};
        long got =
            link->landing_left == 0
                ? raw_syscall6(SYS_recvfrom, link->socket, (long)pieces[1].iov_base, (long)room, MSG_DONTWAIT,
                               0, 0)
                : raw_syscall(SYS_recvmsg, link->socket,
                              (long)&(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && got != -EAGAIN && got != -EINTR))
            tcp_break(link, got == 0 ? "the peer closed the connection" : errno_text((int)got));
        if (got <= 0)
            break;
        more = (size_t)got == link->landing_left + room;
        size_t landed = min_u64((size_t)got, link->landing_left);
        if (landed > 0)
            note_landed(link, landed);
        link->input_length += (size_t)got - landed;
        take_all(link);
    }
    return reads > 0;
}
