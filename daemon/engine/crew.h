/* Further threads for the engine, which serve rails side by side while that saves time.
 *
 * The engine's own thread offers each rail for one pass, and waits until all have been served. Meanwhile
 * `engine.is_shared` is set, and a thread may touch only its rail's links and flows. All else is put off
 * until the pass is over: see rail_must_wait(). So the loop, and whoever borrows the engine, never meet
 * another thread.
 */
#pragma once

#include "daemon/engine/fabric.h"

/* The most threads that it ever has, its own included. */
unsigned crew_size_max(void);
/* How many of them there are CPUs for now, and which CPUs. */
void crew_place(unsigned size, const cpu_set_t *cpus);

/* Serves every open rail once, and returns the sum of the results. */
int crew_serve_rails(int (*serve)(struct rail *rail));
/* Before the engine sleeps. */
void crew_dismiss(void);
