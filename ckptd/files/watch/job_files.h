/* The job's files, over the life of one start: when they are recorded, and their part in a checkpoint. */
#pragma once

#include "ckptd/store/deposit.h"
#include "proto/launch/channel.h"

int job_files_open(struct reason *why);
/* The ranks are about to run. */
void job_files_start(void);
/* In its place, for ranks that come by a move, before their files are put in place. */
void job_files_arrive(uint32_t attempt);
/* They are dead, and so is all that they had started. */
void job_files_close(void);

/* The ranks are stopped for this attempt, at which the job perhaps `leaves` the node. */
int job_files_cut(uint32_t attempt, bool leaves, struct reason *why);
/* These two are called by its workers: when it is known what the ranks have open, and last. */
int job_files_save(struct deposit *deposit, struct reason *why);
int job_files_secure(struct reason *why);
/* The attempt has ended; and its workers have. */
void job_files_thaw(void);
void job_files_end_attempt(void);
/* `belay run` is gone, and gives no more tickets. */
void job_files_give_up(void);

/* CHANNEL_TICKET, SCRATCH_SAVED, FORGET_FILES and FLUSH_FILES. */
void job_files_on_run(const struct channel_frame *frame);

/* Any thread may call these. The last returns once the ranks have been killed. */
bool job_files_are_being_saved(void);
bool job_files_are_closed(void);
void job_files_end_job(const struct reason *why);
