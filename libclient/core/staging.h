/* The staging area: a piece of the shared heap through which other memory goes to and from other nodes. When
 * it is used up, bytes go through the rings, so a stalled transfer holds up no other. */
#pragma once

#include "libclient/core/peer.h"

/* Returns NULL if there is no room. */
unsigned char *staging_take(uint64_t length);
void staging_give_back(const unsigned char *memory);

/* For the next frame to the peer, and only until that frame's credit is back. Returns -EAGAIN if the peer has
 * its share already, or -ENOSPC. */
int staging_lend(struct peer *peer, uint64_t length, unsigned char **memory);

/* The same for what staging_take() gave. */
void staging_lend_taken(struct peer *peer, const unsigned char *memory);

/* Before a ring is given up. */
void staging_end_repaid_loans(void);
/* After a restart: every frame has arrived. */
void staging_end_loans(void);
