/* Open descriptors: recorded for an image, and put back under the same numbers. kind.h has the kinds. */
#pragma once

#include "libclient/image/draft.h"

struct descriptor;

/* While threads are parked: -EAGAIN if the program has yet to take something that cannot be saved. */
int descriptors_check_idle(struct reason *why);
/* Gives the list, in kept memory, or refuses by name what cannot be saved. */
int descriptors_save(struct draft *draft, struct descriptor **list);

/* The lowest number that is free for temporary use. */
int descriptors_lowest_free(const struct descriptor *list);
/* The unnamed files must be back first. */
int descriptors_restore(struct descriptor *list, int lowest_free, struct reason *why);
/* Once the threads have their ids. */
int descriptors_finish(const struct descriptor *list, struct reason *why);
/* Last: other processes have theirs back, and closing any descriptor of a file drops the process's locks on
 * it. */
int descriptors_settle(const struct descriptor *list, struct reason *why);
