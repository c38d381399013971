/* The shared heap: arenas of memfd memory that local peers can map. Its bookkeeping is in private memory. */
#pragma once

#include "libclient/core/core.h"

int heap_alloc(size_t length, void **memory, struct reason *why);
/* Returns false if `memory` is not an allocation. */
bool heap_free(void *memory);

/* How a peer would find this buffer. */
struct frame_place heap_place_of(const struct belay_buffer *buffer);

/* After a restart: shows the new daemon the arenas, which the image has brought back. */
int heap_present_all(struct reason *why);
