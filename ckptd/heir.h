/* Starting an heir (tools/belay/supervisor/heirs.h), which must outlive this ckptd and its launcher. */
#pragma once

#include "proto/base/text.h"

/* The strings are a channel_setup's. This comes before any thread. */
int heir_start(char *strings, size_t length, struct reason *why);
