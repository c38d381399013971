/* Stopping and capturing the ranks' helpers, while the ranks themselves stand still: see
 * proto/process/tree.h. */
#pragma once

#include "ckptd/store/deposit.h"

/* What cannot be saved is given this long to end. */
#define HELPER_PATIENCE_SECONDS 10.0

/* Before the capture: a spawned process, which the daemon has stopped. */
void helpers_note_spawned(pid_t pid, uint32_t number);

/* Calls `on_done` once, perhaps before it returns, unless they are released first. It begins the claims. */
void helpers_capture(bool is_paused, void (*on_done)(int error, const struct reason *why));

/* Looks at the trees while they run, without their orphans. */
void helpers_survey(void);

/* After either has gone well: the ranks' trees, which last until the next capture. */
struct saved_tree *helpers_trees(void);
/* Gives up the pipe that yields a helper's image. */
int helpers_take_image(uint32_t rank, uint32_t member);

void helpers_release(void);
/* Once the checkpoint is over. */
void helpers_forget_spawned(void);
