/* Starting the nodes that call back, and taking their calls. See proto/launch/call_back.h. */
#pragma once

#include "tools/belay/supervisor/launch.h"

/* After nodes_call(). */
int call_back_begin(const struct launch *launch, struct reason *why);
/* What relays need to take calls too. */
const struct call_back_terms *call_back_terms(void);
/* Waits for the commands, and kills those that are not gone by the deadline. */
void call_back_end(int64_t deadline);
/* After nodes_call_visitor(). */
int call_back_await_visitor(const struct launch *launch, struct reason *why);
