/* Sending tagged and active messages. */
#pragma once

#include "libclient/core/op.h"

/* Returns as belay_send() does. */
int send_start(struct op *op);

/* Writes the frame of the send at the head of its queue, and takes it off. Returns false for lack of credit.
 */
bool send_write_frame(struct op *op);

/* For a peer that is clear, and a message that is small enough. Returns false for lack of credit. */
bool send_eagerly(struct peer *peer, const struct belay_envelope *envelope, const void *bytes, size_t length);

/* Frees the descriptor that holds this operation. */
void descriptor_release(struct op *op);
