/* The ranks' stdout and stderr, passed to `belay run` in whole lines where the program writes whole lines. */
#pragma once

#include "proto/base/text.h"

/* Returns the end for the rank. As under mpirun, stdout is a terminal, so that programs flush it by the line.
 */
int output_open(int stream, struct reason *why);

/* Passes on all that has been written so far. */
void output_flush(void);
