/* The first step of a restart and of a replay: reading ranks' images, and seeing that this machine can take
 * them. */
#pragma once

#include "ckptd/store/recipes.h"

/* Starts as zeros. After a failure, threads may use it until the process ends. */
struct images {
    struct manifest manifest;
    struct recipes recipes;
};

int images_open(struct images *images, const char *directory, uint32_t generation, uint32_t first_rank,
                uint32_t end_rank, struct reason *why);
/* The same, for images that have their manifest. */
int images_load(struct images *images, const char *directory, uint32_t first_rank, uint32_t end_rank,
                struct reason *why);
void images_close(struct images *images);

bool restore_has_own_vdso(const struct prologue *prologue);
