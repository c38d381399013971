/* Whole reads and writes on blocking descriptors. They return a negative errno on failure. */
#pragma once

#include "proto/base/macros.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns the bytes read, which is less than `length` only at the end of the file. */
ssize_t read_fully(int fd, void *buffer, size_t length);
int write_fully(int fd, const void *buffer, size_t length);
/* For sockets: a closed peer gives -EPIPE and no signal. */
int send_fully(int socket, const void *buffer, size_t length);

/* Reads a small file, such as one in /proc, as a string that is cut to fit. Returns its length. */
ssize_t read_text_file(const char *path, char *text, size_t capacity);

/* Closes `*fd` if it is open, and sets it to -1. */
void close_fd(int *fd);

/* As far as it can, and on one file system. */
void remove_tree(const char *path);

/* Writes the installed tree's root, which is `levels` directories above the running program's file. */
int install_root(char *path, size_t capacity, int levels);

/* Reads another process's memory, as far as it is mapped. Returns the bytes read, and sets errno too. */
ssize_t read_memory_of(int thread, void *target, uint64_t address, size_t length);

#define WIDE_PIPE_BYTES MIB

/* Widens one of `count` pipes that carry images, which is only faster. Together they take at most half of the
 * 64 MiB that a user's pipes may usually have, since the ranks' own must find room. */
void widen_pipe(int fd, size_t count);
