/* Which ranks go to which node. */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

/* Once every host has said hello: fills in the layout's nodes, and the job's size if that is 0. */
int placement_make(struct layout *layout, struct reason *why);
/* Gives each node its `place` and its `turn`. A visitor, unless it is NULL, stands in for the node of its
 * index. */
void placement_find_neighbours(struct node *visitor);
