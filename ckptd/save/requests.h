/* Asks the daemon for the checkpoints that `belay run` wants. */
#pragma once

#include "proto/control/control.h"

void requests_ask(bool stops);
void requests_on_outcome(const struct control_message *message);
/* The question is lost with the daemon, or with the job's old layout. */
void requests_forget(void);
/* For the next daemon: a job that was to stop still is. */
void requests_ask_again(void);
