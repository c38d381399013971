/* Inquiries from a host that shares nothing with a job but its checkpoint directory, such as a login node.
 *
 * The tool makes a file for the findings, and appends its name to the lock file, which is always there. Both
 * sides open these files anew for each look, which is what makes NFS show a change.
 */
#pragma once

#include "proto/control/inquiry.h"

#include <limits.h>

/* For `belay run`. `on_letter` takes the file. */
void mailbox_read(const char *directory, void (*on_letter)(uint32_t kind, int file));

/* For a tool, which removes the file at `path` afterwards. -ESRCH if no job holds the directory. */
int mailbox_post(const char *directory, uint32_t kind, const struct inquiry_hosts *hosts, char path[PATH_MAX],
                 struct reason *why);
