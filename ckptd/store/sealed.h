/* Connections between a job's ckptds. They go over TCP, and not through the daemons, which open
 * no user's file. Each way is one of libsodium's secret streams, under a key that comes from this start's key
 * and both nonces, so the first record that opens has proved its sender. All these block.
 *
 *       <-- a nonce, in clear ----------->
 *       <-- a stream's header, and a record with the service -->
 */
#pragma once

#include "proto/launch/channel.h"

#define SEALED_RECORD_MAX (256 * KIB)

struct sealed;

enum sealed_service {
    SERVICE_PARITY,
    SERVICE_MOVE,
    SERVICE_COUNT,
};

/* Listens at each of this node's addresses, at a port that the daemon's settings allow, and notes those in
 * job.own_ports. Each caller that proves the key is served on a thread of its own. */
int sealed_listen(enum sealed_service service, void (*serve)(struct sealed *connection), struct reason *why);
/* Returns NULL on failure. */
struct sealed *sealed_call(const struct layout *layout, uint32_t node, const struct channel_ports *ports,
                           enum sealed_service service, struct reason *why);
/* How long it waits for its peer; 0 is for ever. */
void sealed_set_patience(struct sealed *connection, uint32_t milliseconds);
/* For another thread: what it is doing fails, and all after that. */
void sealed_break(struct sealed *connection);
void sealed_close(struct sealed *connection);

/* Both ends know each record's length. */
bool sealed_put(struct sealed *connection, const void *bytes, size_t length);
bool sealed_take(struct sealed *connection, void *bytes, size_t length);

/* The same as a buffered stream of bytes. After a failure, all fail. */
bool sealed_write(struct sealed *connection, const void *bytes, size_t length);
bool sealed_flush(struct sealed *connection);
bool sealed_read(struct sealed *connection, void *bytes, size_t length);
/* Reads up to `*length` bytes, and says how many. They last until the next read. */
const void *sealed_borrow(struct sealed *connection, size_t *length);
