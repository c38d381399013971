/* Parking a process's threads, and bringing them back.
 *
 * A thread parks in a signal handler, so the kernel has put all its registers on its own stack, and the image
 * has them. The signal is the one that glibc keeps for setuid() in threaded programs: no glibc call can
 * block, catch or wait for it, so the program loses no signal and cannot shut this one out.
 */
#pragma once

#include "proto/base/text.h"

#include <sys/types.h>

#define PARK_SIGNAL 33

struct kernel_sigaction {
    void *handler;
    unsigned long flags;
    void *restorer;
    uint64_t mask;
};

/* What the kernel knows of a thread, beyond its registers. */
struct thread {
    struct thread *next;
    void *resume_point[5]; /* for __builtin_setjmp */
    void *free_stack;      /* below every live frame */
    uint64_t thread_pointer;
    pid_t tid;
    int *tid_address;
    void *robust_list;
    size_t robust_list_size;
    uint64_t pending_signals;
    char name[16];
};

/* Fills in all but `resume_point`, for the calling thread. The caller's frame must outlive the capture. */
void thread_describe_self(struct thread *thread);

/* Returns 0, or -EAGAIN with every thread running again. */
int threads_park(struct reason *why);
void threads_unpark(void);

const struct thread *threads_main(void);

/* In a restored process, on what becomes the main thread: starts the parked threads, and `service` last. It
 * returns only if it fails. */
int threads_restore(struct thread *service, struct reason *why);

/* While threads are being restored: the id of the one that had `old_id`, or 0. */
pid_t threads_new_id(pid_t old_id);

/* Raises each signal of a kernel signal set, for one thread or, with tid 0, for the process. */
void raise_pending(uint64_t signals, pid_t tid);
