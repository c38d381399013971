/* The snapshot: a child that shares the rank's memory copy-on-write, and writes out whatever ckptd does not
 * track, while the rank goes on. */
#pragma once

#include "libclient/core/layer.h"
#include "libclient/image/draft.h"

/* Hands over a pipe that yields the image. If no child can be made, it writes the image itself before it
 * returns. */
int snapshot_take(struct draft *draft, const struct image_header *header, const struct capture *capture);

/* Ends the child, if it has not ended by itself, and reaps it. */
void snapshot_finish(void);
