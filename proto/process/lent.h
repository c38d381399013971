/* Descriptors that a rank holds for its lanes, and closes before a checkpoint. ckptd must not take them for
 * the program's, so each has a lock on a byte that nobody else would lock, which /proc shows. */
#pragma once

#include "proto/base/io.h"
#include "proto/base/raw_syscall.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define LENT_BYTE 7738135571760504930
#define LENT_LOCK_TEXT " 7738135571760504930 "

static inline void descriptor_mark_as_lent(int fd)
{
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = LENT_BYTE, .l_len = 1};
    raw_syscall(SYS_fcntl, fd, F_OFD_SETLK, (long)&lock);
}

static inline bool descriptor_is_lent(int pid, const char *fd)
{
    char path[64], facts[1024];
    snprintf(path, sizeof(path), "/proc/%d/fdinfo/%s", pid, fd);
    return read_text_file(path, facts, sizeof(facts)) > 0 && strstr(facts, LENT_LOCK_TEXT);
}
