/* Making a link's connection: two daemons prove the key to each other, and only then swap the driver's cards.
 * proto/wire.h has the messages. When both call at once, the call of the one with the lower id goes on. */
#pragma once

#include "daemon/engine/link.h"

/* Fills in the addresses of the engine's card. */
int handshake_listen(struct reason *why);

/* Ends in link_connected() or link_go_down(). */
void handshake_call(struct link *link);
/* Drops the link's handshake, if it has one. */
void handshake_abandon(struct link *link);
