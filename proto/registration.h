/* Asking a daemon for the first time, which starts a private one if there is none. */
#pragma once

#include "proto/address.h"
#include "proto/control.h"

/* Sends the request, replaces it with the reply, and returns the connection. `root` is the installed tree. */
int daemon_ask_or_start(const char *address, const char *root, struct control_message *message,
                        struct reason *why);
