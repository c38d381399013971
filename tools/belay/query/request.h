/* How every tool asks a job something. The answer is the same stream of findings, whatever carries the
 * question: this host's daemon alone, that daemon and `belay run`, or the mailbox in the job's directory. */
#pragma once

#include "proto/control/inquiry.h"

/* Returns -ECONNREFUSED if no daemon runs, in which case no job does here. */
int connect_to_daemon(struct reason *why);
/* `job` is a name or a directory; the daemon tries both. NULL is every job. */
void init_request(struct control_message *message, enum control_type type, const char *job);

/* Returns a stream of findings, which the caller closes. NULL sets `*error`: -ESRCH if there is no such job.
 * Those of a node that does not answer in time are missing. With `is_all_here`, `job` has the job's size. */
FILE *request_ask(const struct control_message *job, enum inquiry_kind kind, bool is_all_here, int *error,
                  struct reason *why);
/* Waits until the job has moved or will not, and gives its report. With no hosts, it leaves this node for a
 * spare. */
int request_move(const struct control_message *job, const struct inquiry_hosts *hosts, struct reason *text);
