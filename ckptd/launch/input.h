/* Rank 0's stdin, when it is not a file. What has left `belay run`'s stdin and has not been read by the rank
 * is part of a checkpoint. */
#pragma once

#include "proto/base/text.h"

#include <stdio.h>

/* Returns the end for the rank. */
int input_open(struct reason *why);

/* From CHANNEL_INPUT: no bytes mean the end. */
void input_add(const char *bytes, size_t length);

/* While the rank is stopped. */
int input_save(FILE *state);
/* Before input_open(). */
int input_load(FILE *state);
