/* Binding this node's ranks to its CPUs. */
#pragma once

#include "proto/launch/channel.h"

int binding_describe_node(struct channel_hello *hello, struct reason *why);
/* It also notes in the job's flags whether the CPUs are too few. */
void binding_plan(const struct channel_start *start, const struct channel_place *place);
/* To the calling thread. */
void binding_apply(uint32_t rank);

/* Gives the rank's CPUs, or with NO_RANK the node's, with those of one core side by side. Returns their
 * number. */
uint32_t binding_list(uint32_t rank, uint16_t *cpus, uint32_t capacity);
/* Among the ranks of this machine. */
uint32_t binding_index_of(uint32_t rank);
uint32_t binding_machine_ranks(void);
/* The machine's cores, less its ranks. */
uint32_t binding_spare_cores(void);
