/* Reading and writing the file, which may block, and so never happens under the gate. */
#pragma once

#include "libclient/io/operation.h"

struct task;
typedef void task_fn(struct task *task);

struct task {
    struct belay_request request;
    struct operation *operation;
    task_fn *run;  /* outside the gate */
    task_fn *then; /* under it, afterwards; it may free the task */
    uint64_t moved;
    int error;
    struct task *next;
};

/* Outside the gate. Returns 0 if the process has its disk thread, or a negative errno. */
int disk_start_thread(void);

/* The disk thread runs it, unless the caller waits and has nothing to do meanwhile. The task is pending until
 * `then` has returned, and its error becomes the operation's. */
void disk_submit(struct task *task, struct operation *operation, task_fn *run, task_fn *then);

/* For `run`: writes or reads these pieces, which it changes, at that position. Adds to `moved`, or sets
 * `error`. Only the end of the file makes it move less. */
void disk_move(struct task *task, struct iovec *pieces, int count, int64_t position);
