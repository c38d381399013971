/* Tools' questions, which `belay run` passes to the job's nodes, and their answers. */
#pragma once

#include "proto/base/text.h"

/* Around each start of the job. */
void inquiries_begin(void);
void inquiries_end(void);

/* Makes a job that runs on other hosts known to this one's daemon, so that tools find it here. */
int inquiries_register(struct reason *why);
/* The same once the job has left a node, which may be this host. */
void inquiries_register_if_missing(void);
