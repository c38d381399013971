/* Turning recipes back into images, down a pipe to each rank's restorer. Each chunk is checked on its way,
 * and no image is ended until feed_release(), so no rank runs before all are known to be whole. */
#pragma once

#include "ckptd/store/recipes.h"

/* Both must last until feed_release(). */
int feed_init(const struct recipes *recipes, const struct homes *homes, struct reason *why);
const struct recipes *feed_recipes(void);
/* For one of those. Returns the restorer's end. */
int feed_open(size_t index, struct reason *why);

/* In a move, memory comes first, from any thread. The first two return false if the restorer has gone. The
 * last gives the recipes of the same processes, with all else. */
bool feed_put(size_t index, const void *bytes, size_t length);
bool feed_put_region(size_t index, const struct recipe_entry *entry);
void feed_go_on_with(const struct recipes *recipes);

/* Once every restorer has been started, since it starts threads. */
int feed_start(struct reason *why);

struct feed_progress {
    uint64_t done, total; /* bytes of memory */
    uint64_t mended;      /* chunks, from their packs' parity */
};

/* Returns 1 while it is under way, and 0 once every restorer has taken all in. Or it returns the first error:
 * -ECHILD if a rank's first restorer has died, and any other if the checkpoint is damaged. The loop is woken
 * for that. */
int feed_result(struct feed_progress *progress, struct reason *why);
/* After 0 or -ECHILD. The flags are END's. */
void feed_release(uint32_t flags);
