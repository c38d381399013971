/* The PMI-1 server: the ranks' requests, the job's barrier, and how far each rank has got. */
#pragma once

#include "proto/launch/channel.h"

#include <stdio.h>

enum pmi_stage {
    PMI_UNUSED,
    PMI_INITIALIZED,
    PMI_FINALIZED,
};

void pmi_server_init(void);

/* Returns the end for the rank. */
int pmi_server_open(uint32_t rank, struct reason *why);
/* The same end again, or -1 once the rank has begun to use it. */
int pmi_server_copy_unused(uint32_t rank);

/* One that starts from the beginning passes at once the barriers that are over. */
void pmi_server_expect_successor(uint32_t rank, bool from_image);
/* Serves what a rank that has exited said last, and returns how far it got. */
enum pmi_stage pmi_server_rank_exited(uint32_t rank);
/* Enters the job's barrier if all here are in it, and fails the job if they never can be. */
void pmi_server_check_barrier(void);
/* CHANNEL_BARRIER, CHANNEL_NEVER_JOINED, and the frames of keys and stages. */
void pmi_server_on_run(const struct channel_frame *frame);

/* Ranks ask nothing across a checkpoint, so the keys and the stages are all there is to save. */
void pmi_server_save(FILE *state);
/* Unless it `takes` them, it only reads past them. */
int pmi_server_load(FILE *state, bool takes);
/* Once the first node has loaded it. The others wait until they have their stages. */
void pmi_server_tell_state(void);
bool pmi_server_has_stages(void);
