/* The address space. kind.h has the kinds of mapping. */
#pragma once

#include "libclient/image/draft.h"

/* `smaps` was read before anything was kept. The descriptors have been saved, with their unnamed files. */
int mappings_save(struct draft *draft, char *smaps);

/* Lets a fork copy the regions that the program keeps from its children, and not those that ckptd has taken;
 * or undoes that. */
void mappings_open_to_fork(const struct draft *draft, bool open);

/* The unnamed files must be back first, and nothing may have been mapped since the restorer ran. */
int mappings_restore_shared(struct reason *why);
