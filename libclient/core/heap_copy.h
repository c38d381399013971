/* Copies to and from a peer's shared heap, each followed by a frame that says so. A rank on this node is
 * reached with memcpy, and one on another by the daemons. That is decided anew for each piece, so a restart
 * may change it.
 *
 * Each does one piece of what remains of the job's span, whose place is that of the transfer's first byte in
 * the peer. It returns the piece's length; 0 if the bytes must go through the ring; or -EAGAIN for lack of
 * credit.
 */
#pragma once

#include "libclient/core/transmit.h"

/* Below this, copies through the rings cost less than a transfer of its own. */
#define HEAP_COPY_MIN (4 * KIB)

/* For a send to another node that has just asked, and is not in the heap: stages its first piece while it
 * waits. */
void heap_copy_stage_early(struct op *op);

/* `source` begins at the transfer's first byte. With the job's `whole`, it is the caller's again at once. */
int64_t heap_copy_push(struct peer *peer, unsigned kind, const struct stream_job *job, struct buffer *source);
/* `target` is the place of the piece, in our heap. */
int64_t heap_copy_fetch(struct peer *peer, const struct stream_job *job, struct frame_place target);
