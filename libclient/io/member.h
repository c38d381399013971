/* A member's side of exchange.h. */
#pragma once

#include "libclient/io/operation.h"

void member_start(struct operation *operation);
/* Once nothing is pending. */
void member_free(struct operation *operation);
