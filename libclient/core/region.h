/* Registered memory. The table is private, and mirrored in the inbox for origins that reach the heap
 * directly. */
#pragma once

#include "libclient/core/core.h"

/* In a key: its region lies in the shared heap. An origin on another node cannot see the table. */
#define KEY_IN_HEAP (1ULL << 63)

/* Checks an access against a table: our own, or a peer's inbox. Gives the place of the bytes, or an error. */
int region_resolve(const struct segment_region *table, belay_key_t key, uint64_t offset, uint64_t length,
                   unsigned access, struct frame_place *place);

const struct segment_region *own_regions(void);
bool regions_are_in_use(void);

/* After a restart: fills the new inbox's mirror. */
void regions_publish_all(void);
