/* The text behind belay_error(). */
#pragma once

#include "proto/base/text.h"

/* The calling thread's. */
struct reason *last_error(void);
