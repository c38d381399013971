/* A restart, up to the moment that its ranks run. */
#pragma once

#include "ckptd/restore/preflight.h"
#include "proto/launch/channel.h"

/* Returns once every node has loaded its images, and the job's files are back. Otherwise no rank is left. */
int restart_from_images(struct reason *why);
/* For a job that starts from its beginning, perhaps not for the first time. Returns when its ranks may start.
 */
int restart_from_beginning(struct reason *why);

/* The two halves of that for ranks that come by a move. The first needs only their trees. The second takes
 * images that have just their manifest, once the restorers have all memory. */
int restart_make_processes(const struct recipes *recipes, struct reason *why);
int restart_after_move(struct images *images, uint32_t attempt, struct reason *why);

/* CHANNEL_SURVEY and DOUBTS. */
void restart_on_run(const struct channel_frame *frame);
