/* FI_MULTI_RECV: buffers that take one untagged message after another, from anyone. */
#pragma once

#include "libclient/ofi/operation.h"

ssize_t multi_add(struct endpoint *endpoint, void *bytes, size_t length, void *context);
/* For buffers that were given before the process had joined. */
void multi_start(struct endpoint *endpoint);
void multi_cancel(struct operation *buffer);
/* Drops those that have no receive posted. */
void multi_drop_waiting(struct endpoint *endpoint);
