/* Ties a job's coordinator to its connections and the clock, and answers those who asked for a checkpoint. */
#pragma once

#include "daemon/job.h"

int checkpoints_open(struct job *job);
/* Answers whoever still waits. */
void checkpoints_close(struct job *job);

/* For a job that has come back to a new daemon. */
void checkpoints_reset(struct job *job);

void checkpoints_request(struct job *job, struct client *client, bool stop);
void checkpoints_on_move(struct client *host, struct control_message *message);
/* Tools that wait for a checkpoint wait for the next job's. Its host and ranks ask again by themselves. */
void checkpoints_hand_over(struct job *job, struct job *next);
void checkpoints_request_if_idle(struct job *job);
void checkpoints_dismiss(struct job *job, uint32_t rank);
void checkpoints_lose_rank(struct job *job, uint32_t rank);
void checkpoints_set_rank_phase(struct job *job, uint32_t rank, enum rank_phase phase);
void checkpoints_on_note(struct job *job, uint32_t node, const struct note *note);
/* An answer from the job's host or one of its ranks. */
void checkpoints_on_answer(struct client *client, struct control_message *message);
