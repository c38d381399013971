/* The user's side of a running job: stdin, stdout, stderr and signals. */
#pragma once

#include "proto/base/macros.h"

/* Starts to catch signals. `channel` leads to ckptd. */
void terminal_open(int channel);

/* Passes stdin and signals on, until the channel is readable (true) or the deadline has come (false). */
bool terminal_wait_for_channel(int64_t deadline);

/* ckptd has room for one more read of stdin. */
void terminal_want_input(void);

/* A reader that has gone ends the job, as SIGPIPE would. After any other error the job runs on. */
void terminal_write(int fd, const char *bytes, size_t length);
bool terminal_lost_output(void);
