/* The daemon as a whole: what it says of itself, and whether it takes new jobs. */
#pragma once

#include "daemon/client.h"

/* `trouble` is why it can serve no job on several nodes, or NULL. */
void node_init(const char *address, bool is_private, const struct reason *trouble);
bool node_is_private(void);

/* Whether jobs of the last daemon may still be on their way back. Their word for that counts only so long. */
bool node_is_young(void);
/* -EBUSY while it is drained. */
int node_admit_job(struct reason *why);

void on_hello(struct client *client, struct control_message *message);
void on_node(struct client *client, struct control_message *message);
void on_node_status(struct client *client, struct control_message *message);
void on_admission(struct client *client, struct control_message *message);
