/* The chunks that a run of ranks needs: those of their images, and of their nodes' scratch files. */
#pragma once

#include "ckptd/store/recipes.h"
#include "ckptd/store/scratch.h"

/* Stops at the first error that `visit` returns. A chunk may come several times. */
int needs_visit(const struct recipes *recipes, const struct scratch_sets *scratch,
                int (*visit)(const struct chunk *chunk, void *context), void *context);
/* The same, from their files. */
int needs_load_and_visit(const char *directory, const struct manifest *manifest, uint32_t first_rank,
                         uint32_t end_rank, int (*visit)(const struct chunk *chunk, void *context),
                         void *context, struct reason *why);
/* Says of each of the manifest's parts whether it is a pack that has any. */
int needs_find_packs(const char *directory, const struct manifest *manifest, uint32_t first_rank,
                     uint32_t end_rank, bool *is_needed, struct reason *why);
