/* Programs repeat their short collectives, and checking and compiling one takes as long as its messages. So
 * the runs of the last few are kept, idle, to be started again. */
#pragma once

#include "libclient/coll/run.h"

#define RECENT_BYTES_MAX (16 * KIB)

/* Marks a compiled run as worth keeping, if the call can be told from its fields alone. */
void recent_note(struct run *run, const struct belay_collective *call);
/* Keeps an idle run that has been noted, and frees any other. */
void recent_keep(struct run *run);

/* Gives up the run that was compiled for this call and the group's present layout, or returns NULL. */
struct run *recent_take(const struct belay_group *group, const struct belay_collective *call);

void recent_forget(const struct belay_group *group);
