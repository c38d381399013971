/* A restart, up to the moment that its ranks run. */
#pragma once

#include "proto/base/text.h"

/* Returns once every node has loaded its images, and the job's files are back. Otherwise no rank is left. */
int revival_run(struct reason *why);
