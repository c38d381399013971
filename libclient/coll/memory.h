/* Memory for whoever holds the gate, where malloc must not be called. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Aligned to a cache line. NULL for lack of memory. */
void *memory_take(size_t size);
void memory_give_back(void *memory, size_t size);

/* The same from the shared heap, which may be refused when other memory is not. */
void *memory_take_shared(size_t size);
void memory_give_back_shared(void *memory, size_t size);
bool memory_is_shared(const void *memory, size_t size);
