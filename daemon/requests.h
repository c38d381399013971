/* Who may send which message, and what hosts and tools ask for. */
#pragma once

#include "daemon/client.h"

extern const struct client_handlers request_handlers;
