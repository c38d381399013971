/* Descriptors and mappings that images leave out, since they die at a restart. */
#pragma once

#include "proto/base/macros.h"

/* Maps shared memory, which a forked child does not get either. Returns NULL and sets errno. */
void *transient_map(int fd, uint64_t offset, size_t length);
/* The same at this address, unless that is NULL. */
void *transient_map_at(void *address, int fd, uint64_t offset, size_t length);
/* Private memory. */
void *transient_reserve(size_t length);
void transient_unmap(void *address, size_t length);
/* Returns the descriptor, or closes it and returns -ENOMEM. A negative one passes through. */
int transient_fd(int fd);
void transient_close(int *fd);

/* The first is for a process that still has them. */
void transients_release(void);
void transients_forget(void);
