/* The job's history, and the interval that `--every auto` chooses from it. Both are in the launch's manifest.
 */
#pragma once

#include "proto/launch/channel.h"

/* At each start. */
void interval_begin(void);
void interval_note_failure(void);
/* Before a commit, with the greatest of the nodes' costs. */
void interval_note_checkpoint(const struct channel_cost *cost);
/* Sets `every_ms`, and says so if that is news. */
void interval_choose(void);
