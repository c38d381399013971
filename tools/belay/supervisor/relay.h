/* What `belay run` passes between the job's nodes, and between them and tools: PMI's barrier, and inquiries.
 */
#pragma once

#include "proto/base/text.h"

/* Around each start of the job. */
void relay_begin(void);
void relay_end(void);

/* Makes a job that runs on other hosts known to this one's daemon, so that tools find it here. */
int relay_register(struct reason *why);
/* The same once the job has left a node, which may be this host. */
void relay_register_if_missing(void);
