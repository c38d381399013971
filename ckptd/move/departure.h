/* The old node's part in the attempt that is a move: its images go to the new node, and not to the store. */
#pragma once

#include "ckptd/pages/tracked.h"
#include "ckptd/store/code.h"
#include "proto/launch/channel.h"

/* The move that `belay run` has planned, on every node. */
extern struct move_plan {
    uint32_t number; /* or 0 for none */
    struct channel_move terms;
    struct layout *layout;
} move_plan;

/* For the main thread, with the plan that there is: first while the ranks run, and then with their trees at
 * the capture. The second gives -ERESTART if the new node has made other processes than those. */
void departure_begin(void);
int departure_confirm(const struct saved_tree *trees, struct reason *why);

/* For workers: as `send` in struct storing, as `take_memory` in struct deposit, and last. */
int departure_send(struct tracked *process, bool is_last, struct reason *why);
int departure_take_memory(uint32_t index, struct image_sink *sink);
int departure_finish(const struct node_files *files, struct reason *why);

/* Fills in its bytes, once that has been done. */
void departure_report(struct channel_move_step *report);
/* The attempt has ended; and its workers have. */
void departure_break(void);
void departure_free(void);
