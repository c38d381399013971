/* The first exchange on a connection, in which a client and the daemon agree on a protocol. */
#pragma once

#include "proto/control/control.h"

#define PROTOCOL_OLDEST_SERVED 2
#define PROTOCOL_NEWEST 3
#define PROTOCOL_WITH_OUTLOOK 3
#define PROTOCOL_WITH_SPAWN 3
#define PROTOCOL_WITH_TRACKING 3
#define PROTOCOL_WITH_MOVES 3
#define PROTOCOL_WITH_SUMS 3
#define PROTOCOL_WITH_RANGES 3

struct greeting {
    uint32_t protocol;
    bool is_private;
};

/* Says hello, and takes the answer. `greeting` may be NULL. */
int hello_exchange(int socket, struct greeting *greeting, struct reason *why);

/* The same in two halves. With a `job`, the answer is -ENOENT unless the daemon knows it. */
void hello_init(struct control_message *hello, uint64_t job);
int hello_send(int socket, uint64_t job, struct reason *why);
int hello_receive(int socket, struct greeting *greeting, struct reason *why);

/* For the daemon: -EPROTO, naming both, if it speaks nothing that the client does. */
int hello_check(const struct control_message *hello, struct reason *why);

/* For a tool: connects, says hello, and gives a daemon that has just started the time to get its jobs back.
 * Returns the socket, or a negative errno as daemon_connect() does. */
int daemon_open(const char *address, struct reason *why);
