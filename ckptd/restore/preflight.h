/* Before any rank of a restart runs: checks that this machine can take the images, and then puts the job's
 * files back as they were. Nothing is touched unless every check passes, and nothing is thrown away. */
#pragma once

#include "proto/base/text.h"

int restore_preflight(const char *directory, uint32_t generation, uint32_t size,
                      void (*notify)(const char *text), struct reason *why);

/* Returns the rank's image, open for reading. */
int restore_open_image(const char *directory, uint32_t generation, uint32_t rank, struct reason *why);
