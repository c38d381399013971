/* The kernel does not restart sleeps, polls and timed waits after a signal handler. Their wrappers do, when
 * the handler was the one that parks. The time that the thread was parked does not count against a timeout.
 */
#pragma once

#include <stdint.h>

/* For the handler, as it returns. `arrived` is when it began. */
void interrupted_note(const void *signal_context, int64_t arrived);
