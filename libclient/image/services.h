/* What libc opens behind the program's back, for names and for logging. Each of these clients connects again
 * when it finds its socket dead, and maps its cache again when the header is stale, so that is what it gets.
 */
#pragma once

#include "proto/base/macros.h"

/* Also for a socket that an earlier restart left dead. */
bool services_own_socket(int fd);
/* Returns a socket whose peer has gone, or -1 with errno. */
int services_dead_socket(int type);

bool services_own_cache(const char *path);
void services_mark_stale(unsigned char *cache);
