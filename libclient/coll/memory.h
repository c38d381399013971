/* Memory for whoever holds the gate, where malloc must not be called. */
#pragma once

#include <stddef.h>

/* Aligned to a cache line. NULL for lack of memory. */
void *memory_take(size_t size);
void memory_give_back(void *memory, size_t size);
