/* A pack's parity, as proto/image/recipe.h has it. */
#pragma once

#include "proto/image/recipe.h"

/* Adds bytes, from this offset in a stripe, to the sums of its columns. */
void parity_add(unsigned char *sums, size_t row_bytes, uint64_t offset, const void *bytes, size_t length);

/* These return 0, or a negative errno. The first works out bytes of one stripe from the other rows. */
int parity_rebuild(int pack, uint64_t offset, size_t length, void *bytes);
/* Counts the stripes that do not add up. If it `mends`, it takes their chunks to be right. */
int parity_check(int pack, bool mends, size_t *wrong);
