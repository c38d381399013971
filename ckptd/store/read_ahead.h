/* A queue of reads past the page cache, which would otherwise take as many fresh pages as the job does. It
 * only saves time: whatever it does not give is read as usual. Starts as zeros. */
#pragma once

#include "proto/image/recipe.h"

#include <linux/aio_abi.h>

#define READS_AHEAD 16

struct read_ahead {
    aio_context_t context;
    unsigned char *memory;
    uint64_t begun, taken;
    struct queued_read {
        struct chunk chunk;
        bool is_under_way;
        int64_t result;
    } reads[READS_AHEAD];
};

void read_ahead_begin(struct read_ahead *ahead, int direct_fd, const struct chunk *chunk);
/* If it is the oldest, returns its stored bytes, which last until the next call; or else NULL. */
const void *read_ahead_take(struct read_ahead *ahead, const struct chunk *chunk);
void read_ahead_end(struct read_ahead *ahead);
