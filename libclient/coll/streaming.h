/* Copies whose target is too long to stay in the cache. They store past it, which spares reading each line
 * before it is overwritten. */
#pragma once

#include "proto/base/macros.h"

/* The two must not overlap. */
void streaming_copy(void *target, const void *source, size_t length);
