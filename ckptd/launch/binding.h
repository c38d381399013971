/* Binding ranks to CPUs as mpirun does: to a core each for up to two ranks, to sockets in turn for more, and
 * not at all when there are more ranks than cores. Only CPUs that ckptd itself may use are considered. */
#pragma once

#include "proto/base/text.h"

/* Plans the job. Fills in its size if that is 0, and JOB_CROWDED. */
int binding_plan(struct reason *why);

/* In the rank's process, before it runs its program. */
void binding_apply(uint32_t rank);
