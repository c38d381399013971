/* Sending tagged and active messages. */
#pragma once

#include "libclient/core/op.h"

/* Returns as belay_send() does. */
int send_start(struct op *op);

/* The same for one that has been checked, and has its peer. It may finish at once. */
void send_queue(struct op *op);
/* For a peer that is clear, and a message that is small enough. Returns false for lack of credit. */
bool send_eagerly(struct peer *peer, const struct belay_envelope *envelope, const void *bytes, size_t length);

/* Of one that is queued: some of its parts have left. */
bool send_has_begun(const struct op *op);
