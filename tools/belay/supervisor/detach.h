/* --detach. The supervisor is a child with no terminal, and the command that was typed stays only until the
 * job runs. Without that option, all of these but detach_begin() do nothing. */
#pragma once

#include "tools/belay/supervisor/launch.h"

/* Before any thread or lock. It returns in the child alone. */
void detach_fork(const struct launch *launch);
/* Once the directory is locked: output goes there from now on. A job that is not detached only removes an
 * earlier one's status. */
int detach_begin(const struct launch *launch, struct reason *why);
/* Only the output, for an heir that has something to say first. */
int detach_redirect(const struct launch *launch, struct reason *why);
void detach_on_running(void);
/* Before a commit, since a restart would not print it again. */
int detach_sync_output(const struct launch *launch, struct reason *why);
bool detach_is_cancelled(const struct launch *launch);
/* Returns the status, or 1 if it cannot be left for `belay wait`. */
int detach_end(const struct launch *launch, int status);
