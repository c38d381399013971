/* Before a restart loads a generation that was written to the nodes' own disks. */
#pragma once

#include "proto/base/text.h"

/* If every node finds the packs that it needs on its own disk or in the job's directory, it loads them from
 * there, and flushes them in the background. Otherwise all first copy what they have to the directory, and
 * what is lost is rebuilt from parity. */
int gather(struct reason *why);
