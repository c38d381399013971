/* The library's own memory. It never calls malloc, whose lock a parked thread may hold. Callers hold the
 * gate. */
#pragma once

#include <stddef.h>

/* Aligned to a cache line. Returns NULL for lack of memory. */
void *pool_alloc(size_t size);
void *pool_alloc_zeroed(size_t size);
/* `size` is the one that was asked for. */
void pool_free(void *memory, size_t size);
