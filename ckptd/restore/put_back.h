/* Putting the job's files back as they were at the checkpoint, or saying which cannot be. Nothing is thrown
 * away. */
#pragma once

#include "ckptd/store/recipes.h"

/* Once every node's check has passed, and on one node at a time, since ranks may share a file. */
int restore_put_back(const struct recipes *recipes, void (*notify)(const char *text), struct reason *why);

/* Looks in a written file's directory for the same file under another name. */
bool find_renamed(const struct prologue_entry *entry, char path[PATH_MAX]);
