/* Which undo logs each node must read at a restart: those of its host and of its ranks, which tell of its
 * scratch files. The first node has read them all, and sees to the files that are shared. */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

/* Takes CHANNEL_SURVEY and DOUBTS from now on. */
void survey_begin(void);
/* Whether a node must also read what another has just put back. */
bool survey_concerns(const struct node *node, const struct node *other);
