/* The files of a generation, checksummed as they are written. */
#pragma once

#include "proto/manifest.h"

struct part_writer {
    int fd;
    XXH3_state_t *checksum;
    struct manifest_part part;
    uint64_t flushed; /* bytes whose write-back has been started */
    char path[PATH_MAX];
};

/* Whatever it returns, part_close() must follow. */
int part_create(struct part_writer *writer, const char *directory, uint32_t generation, const char *name,
                struct reason *why);
int part_append(struct part_writer *writer, const void *bytes, size_t length, struct reason *why);
/* If `error` is 0, makes the file durable and describes it. Returns the first error. */
int part_close(struct part_writer *writer, int error, struct manifest_part *part, struct reason *why);

int part_write_whole(const char *directory, uint32_t generation, const char *name, const void *bytes,
                     size_t length, struct manifest_part *part, struct reason *why);

int part_verify(const char *directory, uint32_t generation, const struct manifest_part *part,
                struct reason *why);
