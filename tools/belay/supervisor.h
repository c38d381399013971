/* `belay run` and `belay restart` while the job lives: they start its nodes, carry stdio and signals, and
 * judge how it ended. */
#pragma once

#include "tools/belay/launch.h"

/* Returns the job's exit status. */
int supervise(struct launch *launch);
