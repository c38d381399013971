/* Handing round what restored processes share, and letting them go on together: see proto/process/tree.h. */
#pragma once

#include "proto/base/macros.h"

#include <sys/types.h>

/* Of each restorer, before any is let go. */
void offers_expect(uint32_t rank, pid_t pid);
/* For a rank that has died meanwhile, and is to have a successor. */
void offers_forget(void);

/* While they are held, restored processes wait before they take their locks, attach, or run the program. */
void offers_hold(bool holds);
bool offers_are_complete(void);
