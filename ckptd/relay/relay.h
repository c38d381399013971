/* The process that a ckptd becomes on CHANNEL_RELAY. It is the one that the launcher has started, since a
 * scheduler may end whatever outlives that. */
#pragma once

#include "proto/launch/channel.h"

/* Returns in a child, which goes on as the host's ckptd with a new channel under the old numbers. */
int relay_fork(const struct channel_relay *order, struct reason *why);
