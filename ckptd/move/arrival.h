/* The new node's part in a move. */
#pragma once

#include "proto/base/text.h"

/* In the place of a restart. It returns once the job has switched over, and its ranks have been let go. None
 * has run an instruction of the program if it fails. */
int arrival_take_ranks(struct reason *why);
