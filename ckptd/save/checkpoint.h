/* ckptd's part in a checkpoint: between the daemon, which runs the phases, and `belay run`, which commits. */
#pragma once

#include "proto/launch/channel.h"

int checkpoint_init(struct reason *why);

/* CONTROL_PREPARE, FLUSH, IMAGE, OUTCOME and ENDED. It may take the message's descriptor. */
void checkpoint_on_daemon(struct control_message *message);
/* CHANNEL_CHECKPOINT, PREPARED and COMMITTED. */
void checkpoint_on_run(const struct channel_frame *frame);

/* The daemon will say no more of it. */
void checkpoint_give_up(void);

/* The same for a move that has been made. */
void checkpoint_end_move(void);
/* Whether one is under way, or its files are still being written. */
bool checkpoint_is_busy(void);
/* The checkpoint under way is lost with the daemon. */
void checkpoint_forget_daemon(void);
