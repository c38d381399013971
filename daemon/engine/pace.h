/* Where the engine runs, and when it polls on, yields or sleeps. It may have a CPU to itself, or share one
 * with the very rank that it serves, so it gives way just when someone else can use the time. */
#pragma once

#include <stdbool.h>

/* After a port has opened or closed. */
void pace_review(void);

/* May yield. Returns whether it is time to sleep. */
bool pace_after_pass(bool has_worked);
