/* The shared heap: memory that local peers can map, and the daemon can register. Its books are private. */
#pragma once

#include "libclient/core/core.h"

int heap_alloc(size_t length, void **memory, struct reason *why);
/* Returns false if `memory` is not an allocation. */
bool heap_free(void *memory);
