/* Appending to a new file in large blocks, which threads of its own write past the page cache. That takes the
 * job next to no CPU and no memory. One thread at a time calls these, and a process has one appender at a
 * time. */
#pragma once

#include "proto/base/macros.h"

#include <pthread.h>

#define APPENDER_BLOCKS 4

struct appender {
    int fd;
    uint64_t bytes;
    int error; /* the first */
    struct block_write {
        pthread_t thread;
        bool has_thread;
        int fd, error;
        const unsigned char *bytes;
        uint64_t offset, length;
    } writes[APPENDER_BLOCKS];
};

/* It takes the descriptor. */
void appender_open(struct appender *appender, int fd);
/* These return 0, or the first error of any write so far. */
int appender_add(struct appender *appender, const void *bytes, size_t length);
/* Makes it all durable. Nothing may be added afterwards. */
int appender_seal(struct appender *appender);
void appender_close(struct appender *appender);
