/* ckptd's first steps: from its start to the word that every node is ready. proto/launch/channel.h has them.
 */
#pragma once

#include "proto/launch/channel.h"

/* The arguments say how it was started. One that a launcher has started moves its channel from stdin and
 * stdout. */
void handshake_take_channel(int argc, char **argv);

/* Takes on the environment of `belay run`, says what this node is, and fills in the job. Like those below, it
 * returns -ECANCELED if `belay run` has other plans. */
int handshake_learn_job(struct reason *why);

/* Reports a step, and runs the loop until `belay run` gives the next order, whose type it returns. */
int handshake_report(enum channel_type step);
/* The same for CHANNEL_GATHERED. Returns the flags of all nodes. */
int handshake_gather(int flags);

/* CHANNEL_SETUP, START, GATHERED, PUT_BACK and GO. It takes the body. */
void handshake_on_run(struct channel_frame *frame);
/* Runs the loop once. Returns -ECANCELED if the job will not start. */
int handshake_wait(void);
/* The same without a report, and whether that would have to wait. */
int handshake_take_order(void);
bool handshake_has_order(void);
