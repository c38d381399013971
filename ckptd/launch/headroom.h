/* Whether the node has memory for snapshots beside its ranks. */
#pragma once

#include "proto/base/text.h"

/* Assumes the worst: that the ranks write every page before it has been stored. If not, says how much is
 * lacking. */
bool headroom_suffices(struct reason *why);
