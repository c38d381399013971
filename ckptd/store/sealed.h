/* Connections between the ckptds of a code group. They go over TCP, and not through the daemons, which open
 * no user's file. Each way is one of libsodium's secret streams, under a key that comes from this start's key
 * and both nonces, so the first record that opens has proved its sender. All these block.
 *
 *       <-- a nonce, in clear ----------->
 *       <-- a stream's header, and an empty record -->
 */
#pragma once

#include "proto/launch/channel.h"

#define SEALED_RECORD_MAX (256 * KIB)

struct sealed;

/* Listens at each of this node's addresses, at a port that the daemon's settings allow. Each caller that
 * proves the key is served on a thread of its own. */
int sealed_listen(void (*serve)(struct sealed *connection), struct channel_ports *ports, struct reason *why);
/* Returns NULL on failure. One thread at a time. */
struct sealed *sealed_call(uint32_t node, const struct channel_ports *ports, struct reason *why);
void sealed_close(struct sealed *connection);

/* Both ends know each record's length. */
bool sealed_put(struct sealed *connection, const void *bytes, size_t length);
bool sealed_take(struct sealed *connection, void *bytes, size_t length);
