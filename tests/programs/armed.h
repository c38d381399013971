/* Picks out one event for a preloaded library. A test writes its number, in 8 bytes, to the file "armed". */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WRAPPER __attribute__((visibility("default")))

/* Counts an event, if the file exists. It grows by a byte for each, so that all processes count together. */
static inline bool armed_event_is_due(void)
{
    int armed = open("armed", O_RDWR | O_APPEND);
    if (armed < 0)
        return false;
    char text[9] = "";
    bool is_due = pread(armed, text, 8, 0) == 8 && syscall(SYS_write, armed, "x", 1) == 1 &&
                  lseek(armed, 0, SEEK_CUR) - 8 == strtol(text, NULL, 10);
    close(armed);
    return is_due;
}
