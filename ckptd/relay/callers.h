/* Taking the calls of hosts that call back. See proto/launch/call_back.h. */
#pragma once

#include "proto/base/text.h"
#include "proto/launch/call_back.h"

#include <ev.h>

/* Returns the port. `on_call` takes the socket of each caller that has shown the secret. */
int call_backs_listen(struct ev_loop *loop, const struct call_back_terms *terms,
                      void (*on_call)(int socket, const struct call_back *call), struct reason *why);
/* Also hangs up on those that have yet to show it. */
void call_backs_stop(void);
