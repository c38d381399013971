/* The locks that a process holds on a file. */
#pragma once

#include "libclient/image/descriptors/kind.h"

int locks_save(struct draft *draft, struct descriptor *descriptor, char *info);
/* After a move, it waits for the old process to give them up. */
int locks_restore(const struct descriptor *descriptor, bool is_move, struct reason *why);
