/* The program's large allocations, in arenas of the shared heap. Any thread may call at any time, before
 * MPI_Init too, so these have a lock and books of their own, and never pass the core's gate. */
#pragma once

#include "proto/base/macros.h"

/* Returns false if a forked child could not be given its own copy of them. */
bool blocks_init(void);

/* Returns NULL if the heap cannot grow, and in a forked child. `is_fresh` says whether the bytes are all
 * zero. */
void *blocks_allocate(size_t length, size_t alignment, bool *is_fresh);
/* Returns 0 for memory that is not a block. */
size_t blocks_length(void *memory);
/* Returns false for memory that is not a block. */
bool blocks_free(void *memory);
