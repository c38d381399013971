/* The part of `belay run` in keeping the job's files: it orders the nodes' records, says what a restart has
 * done, and removes undo logs. */
#pragma once

#include "ckptd/files/log/format.h"
#include "tools/belay/supervisor/supervisor.h"

/* At each start of the job. */
void job_files_begin(void);
/* Every node is ready. */
void job_files_announce(void);

/* After a commit. */
void job_files_prune(const struct launch *launch);
/* After an attempt at a checkpoint, whatever came of it. */
void job_files_end_attempt(void);
/* The position from which logs are needed. */
struct undo_position job_files_oldest(const struct launch *launch);
