/* Telling, without reading it all, whether a file of the job's still begins with what it held. */
#pragma once

#include <stdint.h>

/* Of the first and the last few of its first `length` bytes. 0 if they cannot be read. */
uint64_t file_fingerprint(const char *path, uint64_t length);
