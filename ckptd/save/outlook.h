/* What `belay status` shows of checkpoints to come: when the next is due, and what stands in its way. */
#pragma once

#include "proto/base/macros.h"

void outlook_set_due(int64_t due_at);
/* What a look at the ranks has found, or "". */
void outlook_set_sighting(const char *text);
/* Why the last checkpoint failed, or "" after one that was committed. */
void outlook_set_failure(const char *text, bool is_finishing);
/* For a daemon that has taken another's place. */
void outlook_tell_daemon(void);
