/* The library's state as text, for finding out why a job hangs. */
#pragma once

/* With the gate held. Returns 0, or the first error from writing. */
int dump_state(int fd);
