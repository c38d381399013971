/* Timers from timer_create(). They come back under their ids, with the time that they had left. */
#pragma once

#include "libclient/image/draft.h"

int timers_save(struct draft *draft);
/* Once the threads exist, and before any goes on. */
int timers_restore(struct reason *why);
