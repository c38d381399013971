/* Time spent in each kind of collective. These need the gate. */
#pragma once

#include "proto/base/clock.h"
#include "proto/base/macros.h"

extern bool timers_are_on __attribute__((visibility("hidden")));

/* 0 if they are off. */
static inline int64_t timers_begin(void)
{
    return unlikely(timers_are_on) ? clock_now() : 0;
}

void timers_end(uint32_t kind, int64_t began);
