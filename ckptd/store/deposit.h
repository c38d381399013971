/* One node's part of a generation: a pack, its ranks' recipes, and its scratch files. */
#pragma once

#include "ckptd/store/image_sink.h"

#include <semaphore.h>

#define DEPOSIT_PARTS_MAX (3 + OLD_PACKS_MAX)

struct saved_tree {
    struct tree_header header;
    struct tree_member *members;
};

struct deposit {
    /* The caller's. */
    const char *directory;
    const char *job_directory;
    uint32_t generation;
    const struct manifest
        *base; /* of the generation whose chunks it may use, with at least these ranks' parts; or NULL */
    uint32_t first_rank, end_rank;
    struct saved_tree *trees; /* from the first rank on */
    struct image_sink *sinks; /* one for each of their members that is no zombie, in that order */
    uint32_t sink_count;
    /* Called once every sink has its prologue, on the thread of the last. */
    int (*on_prologues)(struct deposit *deposit, struct reason *why);
    /* If it is set, it takes what follows each prologue, and recipes have no memory. */
    int (*take_memory)(uint32_t index, struct image_sink *sink);

    /* Once every image has been stored. */
    struct manifest_part parts[DEPOSIT_PARTS_MAX];
    size_t part_count;

    pthread_mutex_t opening;
    bool is_open;
    int error; /* of opening */
    struct reason why;
    sem_t turns;
    _Atomic uint32_t begun, stored;
    struct pack_writer pack;
};

void deposit_init(struct deposit *deposit);
/* Makes the pack ready, unless that has been done. Any thread may call it, once it has its generation. */
int deposit_open(struct deposit *deposit, struct reason *why);
/* On a thread of the sink's own. It closes the sink's pipe. The last makes everything durable. */
int deposit_store(struct deposit *deposit, struct image_sink *sink);
/* For `on_prologues`. */
int deposit_store_scratch(struct deposit *deposit, const struct scratch_path *paths, size_t count,
                          uint64_t host, struct reason *why);
void deposit_free(struct deposit *deposit);
