/* stdin on its way to rank 0. A job that recovers by itself keeps what has gone since the last checkpoint, to
 * send it again. */
#pragma once

#include <stdbool.h>

/* At each start of the job. */
void stdin_begin(void);
void stdin_on_commit(void);
/* Whether more has gone by than it keeps. */
bool stdin_has_overflowed(void);

/* Around a move of the first node; and when that has been made, so that what followed the cut is sent again.
 */
void stdin_expect_move(bool expects);
void stdin_on_move(void);
