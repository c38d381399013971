/* Where this daemon listens for others, and at which of its addresses another is called. */
#pragma once

#include "daemon/engine/thread.h"

#include <sys/socket.h>

/* Opens a non-blocking socket for each address of the chosen interfaces, and lists them in the card. */
int addresses_listen(struct node_card *card, int sockets[NODE_ADDRESSES_MAX], struct reason *why);

/* Each try gets the next address that could be the peer's, those on our own subnets first. Returns a socket
 * that is connecting, or a negative errno. */
int addresses_call(const struct node_card *peer, unsigned try, char described[64], struct reason *why);
