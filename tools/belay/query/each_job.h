/* Doing something slow to all the jobs that have ranks or their `belay run` on this node. */
#pragma once

#include "tools/belay/query/job_status.h"

/* Each in a process of its own, so that they are served side by side, and reported on as they finish. `act`
 * returns an exit status. Gives their number, and returns how many have failed. */
size_t each_job_here(int (*act)(struct job_status *job, uint32_t flags), uint32_t flags, size_t *count);
