/* A member that has ended is missed by only a few of the others, and the rest would wait for those for ever.
 * So whoever finds a fault sends every member a notice, and each then turns the group's messages away. */
#pragma once

#include "libclient/coll/run.h"

/* Without the gate, once the endpoint is open. */
int failure_listen(void);

/* Fails the run's group, unless it has failed already. The run ends once the notices have gone. */
void failure_declare(struct run *run, int error, uint32_t culprit);

/* Fails a new group if a notice for it came early. */
void failure_recall(struct belay_group *group);
