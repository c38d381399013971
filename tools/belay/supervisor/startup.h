/* The steps by which a job's nodes start together, from their banners to CHANNEL_GO. proto/launch/channel.h
 * has them. */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

/* At each start of the job. */
void startup_begin(void);

/* Its steps, which the new node of a move goes through alone. The first returns false for a frame that is out
 * of place. */
bool startup_take_hello(struct node *node, const struct channel_frame *frame);
int startup_check_versions(const struct layout *layout, struct reason *why);
void startup_send_job_to_visitor(const struct layout *layout);
void startup_let_go(struct node *node);
