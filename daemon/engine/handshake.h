/* Making a link's connection, or a lane's socket: proving the key, and swapping the driver's cards.
 * proto/network/wire.h has the steps. When both call at once for a link, the call of the one with the lower
 * id goes on. */
#pragma once

#include "daemon/engine/link.h"

struct lane;

/* Once the engine has its loop. */
int handshakes_start(void);

/* Ends in link_connected() or link_go_down(). `try` chooses among the card's addresses. */
void handshake_call(struct link *link, const struct node_card *card, unsigned try);
/* Ends in lane_on_socket() or lane_on_call_failed(), perhaps before it returns. */
void handshake_call_for_lane(struct lane *lane, const struct node_card *card, unsigned try);
/* It may be NULL. */
void handshake_abandon(struct handshake *handshake);

/* For a listening socket's watcher. */
void handshake_on_caller(struct ev_loop *loop, ev_io *watcher, int events);
