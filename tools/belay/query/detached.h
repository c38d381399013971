/* What a job that was started with --detach keeps in its directory, in the place of a terminal. */
#pragma once

#include "proto/base/text.h"

#include <limits.h>

#define DETACHED_DIRECTORY "detached"
#define DETACHED_NAME "name" /* the job's, which may have no manifest yet */
#define DETACHED_STDOUT "stdout"
#define DETACHED_STDERR "stderr"
#define DETACHED_STATUS "status" /* "running SECONDS", or "ended STATUS" */
#define DETACHED_CANCEL "cancel" /* a user has asked for its end */
#define DETACHED_WILL "will"     /* see supervisor/heirs.h */

struct detached_status {
    bool has_ended;
    int status;
    int patience_s; /* for which it may have no supervisor, and yet go on */
};

const char *detached_path(const char *directory, const char *name, char path[PATH_MAX]);
/* Whole or not at all, and durably. */
int detached_write(const char *directory, const char *name, const void *bytes, size_t length,
                   struct reason *why);

int detached_write_status(const char *directory, struct detached_status status, struct reason *why);
/* -ENOENT if the directory's last job was not detached. */
int detached_read_status(const char *directory, struct detached_status *status);

/* Copies what a file has from `*offset` up to `end`, and moves the offset on. */
int detached_copy(const char *directory, const char *name, int to, int64_t *offset, int64_t end);
