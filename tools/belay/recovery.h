/* Running a job to its end: one start after another, for as long as `--recovery` allows. */
#pragma once

#include "tools/belay/launch.h"

/* Returns the exit status of `belay run`. */
int recovery_run(struct launch *launch);

/* Makes the launch one that restores `wanted`, or for 0 the newest generation before `limit` whose files are
 * whole. The lock is held. */
int recovery_choose_generation(struct launch *launch, uint32_t wanted, uint32_t limit, struct reason *why);
