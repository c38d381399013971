/* What `belay restart` shares with `belay run`. */
#pragma once

#include "tools/belay/options/options.h"

#define RUN_STATUS_HELP                                                                                      \
    "Exit status: the program's, or 128 + its signal; 75 if it was stopped at a checkpoint; 1 if it lost a " \
    "node or\n"                                                                                              \
    "a daemon; 125 if Belay could not start it; 126 or 127 if the program cannot be run; 2 for a bad "       \
    "command line.\n"

/* Reads the options, with what a Slurm allocation adds. It exits on a mistake. */
void run_read_options(struct launch *launch, enum option_use use, int argc, char **argv);
/* Runs a launch that restores a generation. Returns the exit status. */
int run_restored(struct launch *launch);
int run_as_heir(struct launch *launch);
