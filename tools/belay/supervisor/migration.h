/* The part of `belay run` in a move: see ckptd/move/move.h. It makes one at a time, and the others wait. */
#pragma once

#include "proto/control/inquiry.h"

/* Around each start of the job. */
void migration_begin(void);
void migration_end(void);

/* It answers the inquiry when the move has been made or given up. */
void migration_request(const struct inquiry_name *name);
/* Gives up all that can still be. */
void migration_cancel(const char *cause);
