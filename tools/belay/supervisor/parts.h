/* Which of a generation's files each node must know of, so that no node reads the whole manifest. */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

/* Sends CHANNEL_PARTS for the launch's generation, to one node of the layout or, with NULL, to all. */
void parts_send(const struct launch *launch, const struct node *only);
