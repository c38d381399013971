/* The TCP driver. A link is one stream of packets, each a header and its bytes. The bytes of a put or a get
 * go between the socket and registered memory with no copy of ours. */
#pragma once

#include "driver/keys.h"
#include "proto/base/list.h"
#include "proto/base/raw_syscall.h" /* libc's are points of cancellation, which a rank must not meet inside the gate */

#define TCP_MESSAGE_BUFFERS 8
/* Its own messages and accesses, and its answers to the peer's gets. */
#define TCP_QUEUE_MAX 256
#define TCP_INPUT_BYTES (4 * DRIVER_MESSAGE_MAX)

enum tcp_kind {
    TCP_MESSAGE = 1,
    TCP_PUT,
    TCP_GET, /* has no bytes: `length` is how many it asks for */
    TCP_GET_ANSWER,
};

struct tcp_header {
    uint32_t kind;
    uint32_t length;
    uint64_t key;
    uint64_t address;
};

struct tcp_packet {
    struct tcp_header header;
    void *bytes;
    struct driver_access *access;       /* of a put */
    const struct driver_memory *memory; /* of a put or an answer */
};

struct tcp_link {
    struct driver_link base;
    struct list in_driver;
    int socket;
    bool is_corked;
    const char *cause; /* why it broke, or NULL */
    bool reported;

    /* Counts that only grow; the arrays are circular. */
    uint32_t queued, written, retired;
    size_t written_bytes; /* of the packet at `written` */
    uint32_t messages_queued, messages_written;
    uint32_t accesses, answers;
    uint32_t gets_queued, gets_answered;
    struct tcp_packet queue[TCP_QUEUE_MAX];
    struct driver_access *gets[DRIVER_ACCESSES_MAX];

    /* Where the stream's next bytes go, while they are a put's or an answer's. */
    unsigned char *landing;
    size_t landing_left;
    const struct driver_memory *landing_memory; /* NULL for an answer */
    size_t input_length;
    _Alignas(CACHE_LINE) unsigned char input[TCP_INPUT_BYTES];
    unsigned char messages[TCP_MESSAGE_BUFFERS][DRIVER_MESSAGE_MAX];
};

struct tcp {
    struct driver base;
    struct list links;
    size_t link_count;
    bool has_news; /* a flush has left events for the next poll */
    struct keys keys;
    /* The pipe, which is the second and third of its descriptors, holds so much of this link's current
     * packet. */
    struct tcp_link *piping;
    size_t piped;
    bool has_sized_pipe;
};

static inline struct tcp *tcp_of(const struct tcp_link *link)
{
    return (struct tcp *)link->base.driver;
}

/* The next poll reports it. */
void tcp_break(struct tcp_link *link, const char *cause);

void *tcp_reserve(struct driver_link *base);
void tcp_send(struct driver_link *base, size_t length);
int tcp_put(struct driver_link *base, struct driver_access *access);
int tcp_get(struct driver_link *base, struct driver_access *access);
void tcp_answer_get(struct tcp_link *link, const struct tcp_header *request,
                    const struct driver_memory *memory);
void tcp_flush(struct driver_link *base);
/* Reports the puts that have been written. Returns their number. */
int tcp_retire(struct tcp_link *link);
void tcp_cancel_accesses(struct tcp_link *link);

/* For a put from memory that has no file. Whether it is best lent to the kernel through the pipe, and can be.
 */
bool tcp_may_pipe(const struct tcp_link *link, const struct tcp_packet *packet);
/* Returns what the last system call does, and gives how much that tried to write. */
ssize_t tcp_write_through_pipe(struct tcp_link *link, const void *bytes, size_t length, size_t *total);
void tcp_leave_pipe(struct tcp_link *link);

/* Returns whether anything came. */
bool tcp_read(struct tcp_link *link);
