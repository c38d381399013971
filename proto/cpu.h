/* The instruction sets that a process may have chosen at its start, and so needs wherever it is restored. */
#pragma once

#include "proto/image.h"

struct image_cpu cpu_describe(void);

/* Names something that `saved` has and `here` lacks, or returns NULL. */
const char *cpu_missing_feature(const struct image_cpu *saved, const struct image_cpu *here);
