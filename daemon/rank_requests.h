/* What ranks ask for: attaching, and lending their shared memory to each other. A rank's job is always the
 * one that its connection attached to. */
#pragma once

#include "daemon/client.h"

void on_attach(struct client *client, struct control_message *message);
void on_calls_open(struct client *client, struct control_message *message);
void on_journal_fetch(struct client *client, struct control_message *message);
void on_phase(struct client *client, struct control_message *message);
void on_outbox(struct client *client, struct control_message *message);
void on_peer_inbox(struct client *client, struct control_message *message);
void on_arena_add(struct client *client, struct control_message *message);
void on_arena_remove(struct client *client, struct control_message *message);
void on_peer_arena(struct client *client, struct control_message *message);
void on_lane(struct client *client, struct control_message *message);
void on_settle(struct client *client, struct control_message *message);
