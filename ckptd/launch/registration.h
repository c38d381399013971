/* Making the job known to a daemon, which is started if there is none. */
#pragma once

#include "proto/base/text.h"
#include "proto/counters.h"

/* Sets job.daemon. */
int registration_open(struct reason *why);
/* Frees the job's name, and gives the sum of its ranks' counters. */
void registration_close(struct counters *counters);
