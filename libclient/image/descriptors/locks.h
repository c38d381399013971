/* The locks that a process holds on a file. */
#pragma once

#include "libclient/image/descriptors/kind.h"

int locks_save(struct draft *draft, struct descriptor *descriptor, char *info);
int locks_restore(const struct descriptor *descriptor, struct reason *why);
