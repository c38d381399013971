/* `belay checkpoint`. */
#pragma once

#include "tools/belay/query/job_status.h"

/* Saves any user's job, and reports on that. `flags` may have JOB_STOP. Returns an exit status. */
int checkpoint_job(struct job_status *job, uint32_t flags);
