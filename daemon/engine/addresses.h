/* Where daemons listen, and which of a peer's addresses to call. */
#pragma once

#include "daemon/engine/state.h"

/* Puts the addresses that the settings allow into engine.card, with no ports. */
int addresses_find(struct reason *why);
/* How many of them are as fast as any, if that is known. */
unsigned addresses_best_count(void);
/* Returns a socket that is connecting. Successive tries go through the peer's addresses, the likeliest first,
 * and slots begin at different ones of the fastest. */
int addresses_call(const struct node_card *peer, unsigned slot, unsigned try, char described[64],
                   struct reason *why);
