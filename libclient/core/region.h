/* Registered memory. The table is private. Its first SEGMENT_REGIONS entries are mirrored in the inbox, for
 * origins that reach the heap directly. */
#pragma once

#include "libclient/core/core.h"

/* In a key: its region lies in the shared heap. An origin on another node cannot see the table. */
#define KEY_IN_HEAP (1ULL << 63)

/* Checks an access to one of our own. Gives the place of the bytes, or an error. */
int region_resolve(belay_key_t key, uint64_t offset, uint64_t length, unsigned access,
                   struct frame_place *place);
/* The same for one of a peer's. Returns false if only the peer can tell. */
bool region_resolve_in_mirror(const struct segment *inbox, belay_key_t key, uint64_t offset, uint64_t length,
                              unsigned access, struct frame_place *place);

bool regions_are_in_use(void);

/* After a restart: fills the new inbox's mirror. */
void regions_publish_all(void);
