/* With --local-dir, a node's files go first to its own disk, with parity on its group's, and after the commit
 * to the job's directory. A generation is not committed until the one before has got there. */
#pragma once

#include "ckptd/store/code.h"

/* `on_news` is called from any thread, to have the main one call local_copies_report(). */
int local_copies_open(void (*on_news)(void), struct reason *why);
void local_copies_report(void);
/* Removes this node's directory, unless the job's lacks something. */
void local_copies_close(void);

/* Where a generation is written first. */
const char *local_copies_directory(void);

/* Blocks until the files are durable here, and this node has made its share of the parity; or if the job
 * `stops`, until they are in the job's directory. Returns 1 if there is no parity, so that all nodes must
 * flush first. */
int local_copies_secure(const struct node_files *files, bool stops, struct reason *why);
int local_copies_flush_now(const struct node_files *files, struct reason *why);
/* In the background: after the commit, when older files go too; or for packs that a restart has found here.
 */
void local_copies_flush(const struct node_files *files, bool are_new);
/* After an attempt that failed. */
void local_copies_discard(uint32_t generation);
bool local_copies_are_flushing(void);
