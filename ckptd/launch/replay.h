/* Putting a successor in the place of a rank that has died, while the others run on.
 *
 *     a rank dies --RANK_DIED--> AWAITING_ORDER --REPLAY--> AWAITING_FILES --> LOADING --> REPLAYING
 * --REPLAYED--> from --local-dir
 *
 * Whatever stands in the way ends the job as an accident, with the reason, and `belay run` rolls it back.
 */
#pragma once

#include "proto/channel.h"

/* For a process that has ended while the job runs. Returns whether it has dealt with that. */
bool replay_on_exit(uint32_t rank, pid_t pid, int wait_status);
/* CHANNEL_LIST_FILES and CHANNEL_REPLAY. */
void replay_on_run(const struct channel_frame *frame);

/* The ranks are stopped for this attempt; it has been committed. */
void replay_note_cut(void);
void replay_note_commit(uint32_t attempt);

/* Whether a rank is dead that may yet get a successor. */
bool replay_awaits_successor(void);
