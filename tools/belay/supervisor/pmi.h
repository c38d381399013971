/* PMI's barrier, and the job's keys. While those are few, every node gets them all. Otherwise only the first
 * does, since it saves them, and the others ask for the pages that their ranks want. */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

/* For each start of the job. */
void pmi_begin(void);
/* For a node that has taken another's place. */
void pmi_welcome(struct node *node);
