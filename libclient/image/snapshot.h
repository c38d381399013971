/* The snapshot: a child that shares the rank's memory copy-on-write, and writes it out while the rank goes
 * on. */
#pragma once

#include "libclient/image/draft.h"

/* Returns a pipe that yields the image, or a negative errno. */
int snapshot_start(struct draft *draft, const struct image_header *header);

/* Ends the child, if it has not ended by itself, and reaps it. */
void snapshot_finish(void);
