/* The program's monotonic and CPU clocks go on from where they were saved, whatever the new kernel's say. So
 * a deadline on one of them is translated on its way to the kernel, and again if a restart comes meanwhile.
 */
#pragma once

#include <time.h>

void clocks_save(void);
/* While this is the only thread. */
void clocks_restore(void);
/* On each restored thread, before it goes on. */
void clocks_restore_thread(void);

/* Returns what to give the kernel in place of `deadline`. It lasts until this thread's next call. */
const struct timespec *clocks_translate(clockid_t clock, const struct timespec *deadline);
