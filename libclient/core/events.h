/* The application's checkpoint handlers. The service thread may not run them, so it asks:
 *
 *     NONE -> DUE -> RUNNING -> PREPARED -> CONTINUED or RESTARTED -> NONE
 *        service  application  application  service                 application
 */
#pragma once

#include "libclient/core/core.h"

/* For the service thread, without the gate. Returns once the handlers have run, or if there are none. */
int events_prepare(int64_t deadline, struct reason *why);
/* Lets the thread that ran them go on. */
void events_conclude(enum belay_event outcome);

/* For the application, with the gate held, which it leaves meanwhile. Returns as gate_enter() does. */
int events_run_if_due(void);
