/* The ranks' journals (proto/shm/journal.h), in a job that keeps them. */
#pragma once

#include "proto/shm/journal.h"

/* Makes one for each of this node's ranks. Without --log-max, their logs get a share of `memory_left`. */
int journals_open(uint64_t memory_left, struct reason *why);
/* For a move, after which no rank can be replayed until the next checkpoint. The daemon has yet to be shown.
 */
int journals_renew(uint32_t attempt, struct reason *why);
/* Also for a new daemon. */
void journals_show_daemon(void);

/* NULL if the job keeps none. Its rank can write it at any time. */
struct journal *journal_of(uint32_t rank);
