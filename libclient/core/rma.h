/* Put, get and atomics. An origin that can map the target's memory does them alone. Otherwise they are
 * frames, which the target's application or service thread carries out, whichever comes first. */
#pragma once

#include "libclient/core/op.h"

/* Writes a frame of the operation at the head of its queue, and takes it off after its last.
 * Returns false for lack of credit, or while it must wait for an earlier put. */
bool rma_write_request(struct op *op);

/* The one-sided frames. Safe on the service thread. */
void rma_on_frame(struct peer *peer, const struct frame *frame, const void *payload);

/* Counts the operation down, and frees it. */
void rma_release(struct op *op, int error);
