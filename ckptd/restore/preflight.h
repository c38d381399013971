/* Before any rank of a restart runs: checks that this machine can take the images, and then puts the job's
 * files back as they were. Nothing is touched unless every check passes, and nothing is thrown away. */
#pragma once

#include "proto/base/text.h"

/* This node's part. */
struct restore_scope {
    const char *directory;
    uint32_t generation;
    uint32_t first_rank, end_rank;
    void (*notify)(const char *text);
};

int restore_check(const struct restore_scope *scope, struct reason *why);
/* Once every node's check has passed, and on one node at a time, since ranks may share a file. */
int restore_put_back(const struct restore_scope *scope, struct reason *why);

/* Returns the rank's image, open for reading. */
int restore_open_image(const char *directory, uint32_t generation, uint32_t rank, struct reason *why);
