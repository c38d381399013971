/* `belay run` and `belay restart` while the job lives: they start ckptd, carry stdio and signals, and commit.
 */
#pragma once

#include "proto/channel.h"
#include "proto/manifest.h"

struct launch {
    struct manifest manifest; /* the job, its command and its settings; no parts */
    char directory[PATH_MAX];
    int lock;         /* -1 until the directory is first needed */
    char **arguments; /* empty on a restart */
    enum binding binding;

    bool prints_counters;
};

/* Takes the directory for a new job. It must hold no checkpoint, since pruning would remove another job's. */
int launch_claim_directory(struct launch *launch, struct reason *why);

/* Returns the job's exit status. */
int supervise(struct launch *launch);
