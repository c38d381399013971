/* The steps that send and receive. Each message that does not finish at once is counted in the run's
 * `pending`. */
#pragma once

#include "libclient/coll/run.h"

void messages_start(struct run *run, const struct step *step);

/* Sends a BELAY_ACTIVE message, whose fate does not matter. `bytes` must last. */
void messages_notify(struct run *run, uint32_t rank, const void *bytes, size_t length);
