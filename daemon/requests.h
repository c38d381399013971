/* Who may send which message, and what hosts and tools ask for. */
#pragma once

#include "daemon/client.h"

extern const struct client_handlers request_handlers;

/* A private daemon has nobody to tell of a bad setting, until a job asks for the network. */
void requests_refuse_network(const struct reason *why);
