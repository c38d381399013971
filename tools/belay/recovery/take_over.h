/* An heir's side of supervisor/heirs.h. */
#pragma once

#include "tools/belay/supervisor/launch.h"

bool take_over_is_wanted(void);
/* Returns once the job is this process's, with the launch ready to roll it back. It exits if the job has no
 * more need of this heir. */
void take_over_await(struct launch *launch);
/* Returns 0, or the job's exit status. */
int take_over_prepare(struct launch *launch);
