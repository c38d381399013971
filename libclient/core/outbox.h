/* The rings to other nodes. There are few, and peers take turns at them: proto/shm/ring.h has the steps. */
#pragma once

#include "libclient/core/peer.h"

/* Gives the peer one. If none is free it returns false, and the process is woken when one is; `by_kick` wakes
 * its service thread too. */
bool outbox_connect(struct peer *peer, bool by_kick);
/* In one walk over the busy peers, which may be very many, the first failure answers for the rest. */
void outbox_note_walk(bool begins);
/* After a restart. */
void outbox_forget_rings(void);
