/* Arenas: the memfds of the shared heap, as peers and the daemon know them. layer.h has the calls that add
 * and remove one. The daemon is shown an arena when a place in it is first named. */
#pragma once

#include "libclient/core/core.h"

/* How a peer would find this buffer. */
struct frame_place arena_place_of(const struct belay_buffer *buffer);

/* Shows the daemon what it does not know of, and has it drop what has been removed. */
int arenas_update_daemon(struct reason *why);
/* After a restart: the same, for a daemon that knows none. The image has brought them back. */
int arenas_show_again(struct reason *why);
