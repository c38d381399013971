/* Turning recipes back into images, down a pipe to each rank's restorer. Each chunk is checked on its way,
 * and no image is ended until feed_release(), so no rank runs before all are known to be whole. */
#pragma once

#include "ckptd/store/recipes.h"

/* The recipes must last until feed_release(). */
int feed_init(const struct recipes *recipes, struct reason *why);
/* Returns the restorer's end. */
int feed_open(uint32_t rank, struct reason *why);

/* Once every restorer has been started, since it starts threads. */
int feed_start(struct reason *why);

struct feed_progress {
    uint64_t done, total; /* bytes of memory */
};

/* Returns 1 while it is under way, and then 0; or the first error, which means that the checkpoint is
 * damaged. */
int feed_wait(int timeout_ms, struct feed_progress *progress, struct reason *why);
void feed_release(void);
