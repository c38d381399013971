/* Arenas: the memfds of the shared heap, as peers and the daemon know them. layer.h has the calls that add
 * and remove one. The daemon is shown an arena when a place in it is first named. */
#pragma once

#include "libclient/core/core.h"

/* How a peer would find this buffer. */
/* Nothing but this process may write to the heap, except where this has named. Checkpoints count on that. */
struct frame_place arena_place_of(const struct belay_buffer *buffer);

/* The part of the granule at this address that the arena holds. It is empty if that does not hold the
 * address. */
struct iovec arena_granule(uint32_t id, uint64_t address);

/* Before another node is told of these bytes: allocates the granules that hold them, so that their pages are
 * charged to the job and not to the daemon. */
void arena_back(struct frame_place place, uint64_t length);

/* Shows the daemon what it does not know of, and has it drop what has been removed. */
int arenas_update_daemon(struct reason *why);
/* The same for a daemon that knows none. */
int arenas_show_again(struct reason *why);
