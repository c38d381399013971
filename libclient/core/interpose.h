/* The interposition table. While it is empty, a call pays one test of `core.is_interposed`. */
#pragma once

#include "libclient/core/core.h"

#include <belay/interpose.h>

/* The outermost of each call. */
extern struct belay_interposer interposed __attribute__((visibility("hidden")));

/* For one of the library's own, under the gate: it goes innermost. NULL removes it. */
void interpose_innermost(const struct belay_interposer *own, struct belay_interposer *next);

void interposers_enable(void);
void interposers_dump(int fd);
void interposers_tell_done(const struct belay_request *request);

/* What the calls do with no interposer. */
__typeof__(belay_send) plain_send;
__typeof__(belay_inject) plain_inject;
__typeof__(belay_recv) plain_recv;
__typeof__(belay_recv_claimed) plain_recv_claimed;
__typeof__(belay_probe) plain_probe;
__typeof__(belay_start) plain_start;
__typeof__(belay_progress) plain_progress;
__typeof__(belay_peer_add) plain_peer_add;
__typeof__(belay_peer_remove) plain_peer_remove;
