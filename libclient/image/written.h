/* Files that the program has opened for writing, and may have closed: many open their log, add a line and
 * close it again. Only wrappers of libc's calls can know of those. */
#pragma once

#include "libclient/image/draft.h"

/* Adds those that still exist. */
int written_save(struct draft *draft);
void written_note_all(void);
/* A restore's own opens are not the program's, and there is no journal yet to note them in. */
void written_set_restoring(bool value);
