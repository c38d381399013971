/* The service thread: asleep unless the daemon or a peer wakes it. It never runs the application's code. */
#pragma once

#include "proto/base/text.h"

int service_start(struct reason *why);
