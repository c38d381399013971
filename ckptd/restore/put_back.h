/* Putting the job's files back as they were at the checkpoint, or saying which cannot be. Nothing is thrown
 * away. */
#pragma once

#include "ckptd/store/recipes.h"

/* Once every node's check has passed, and on one node at a time, since ranks may share a file. `is_spared`
 * may be NULL. */
int restore_put_back(const struct recipes *recipes, bool (*is_spared)(const char *path),
                     void (*notify)(const char *text), struct reason *why);

/* For a file that no image lists. `directory` is the job's. */
int restore_cut_back(const char *directory, const char *path, uint64_t size, void (*notify)(const char *text),
                     struct reason *why);
/* Looks in a written file's directory for the same file under another name. */
bool find_renamed(const struct prologue_entry *entry, char path[PATH_MAX]);
