/* Lanes: connections to ranks on other nodes, which the daemon grants to busy pairs and takes back.
 *
 * A lane does the engines' work for the rings that are lent to it. It reads this rank's rings in the outbox,
 * and writes the peer's frames into their rings in the inbox. So the rest of the core sees the same rings on
 * either path, and a lane can be closed at any moment: the engines go on from where the rings stand.
 * libclient/lane has the code.
 *
 * These need the gate, unless they say otherwise.
 */
#pragma once

#include "libclient/core/peer.h"

#include <poll.h>

#define LANES_POLLED_MAX 6

/* While `core.has_lanes`, these go round each pass. Each returns 0 if there was nothing to do. */
int lanes_begin_pass(void);
int lanes_end_pass(void);

/* In place of the doorbell. Returns false if the peer's ring is not lent. */
bool lanes_take_frame(struct peer *peer);
/* Does not leave its frames to the end of the pass. */
void lanes_send_now(struct peer *peer);

/* Whether the ring to the peer, or the one from it, is lent to a lane that copies to and from any memory. */
bool lanes_read_anywhere(const struct peer *peer);
bool lanes_write_anywhere(const struct peer *peer);
bool lanes_carry(const struct peer *peer);

/* The application is about to sleep, or is away: has the service thread wait for whatever comes. */
void lanes_listen(void);

void lanes_forget_arena(uint32_t id);
void lanes_close_to(const struct link *link);
/* For a daemon that has gone, and is not told. */
void lanes_abandon(void);
/* On the service thread, before a checkpoint: leaves nothing of them that an image could not hold. */
void lanes_give_back(void);
void lanes_note_restart(void);
/* In a child that has just been forked, without the gate. */
void lanes_leave_parent(void);
/* Why the last one was closed or declined, or an empty string. */
const char *lanes_trouble(void);

/* The rest is for the service thread, without the gate. */

/* CONTROL_LANE_GRANT, RING and REVOKE. A rank that is stopped takes none. */
void lanes_on_message(struct control_message *message, bool is_stopped);
/* Returns how many it has filled in, and lowers the timeout if it must. */
size_t lanes_prepare_poll(struct pollfd fds[LANES_POLLED_MAX], int *timeout);
/* After each such poll. */
void lanes_look(const struct pollfd *fds, size_t count);
