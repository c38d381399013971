/* An aggregator's side of exchange.h. Its buffer has a slot for each of several windows, so members fill or
 * empty one while another is on its way to or from the file. */
#pragma once

#include "libclient/io/operation.h"

void aggregator_start(struct operation *operation);
/* Once nothing is pending. */
void aggregator_free(struct operation *operation);
