/* The part of `belay run` in a checkpoint: it alone makes a generation's directory, and commits it. */
#pragma once

#include "proto/launch/channel.h"

/* Around each start of the job. The second removes what will never be committed. */
void commit_begin(void);
void commit_end(void);

/* Whether any node has a part in a checkpoint. */
bool commit_is_busy(void);
/* While they are held, checkpoints wait to be prepared. */
void commit_hold(bool holds);
/* For CHANNEL_CLOSE, after which nothing is committed. */
enum copies_verdict commit_judge_copies(void);

/* For messages. */
const char *generation_name(uint32_t generation, struct reason *room);
