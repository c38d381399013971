#include "libclient/io/disk.h"

#include "proto/base/futex.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

/* No lock, since whoever submits holds the gate. */
static _Atomic(struct task *) submitted; /* the newest first */
static _Atomic uint32_t is_idle;

static void conclude(struct task *task)
{
    struct operation *operation = task->operation;
    operation_fail(operation, operation_me(operation), task->error);
    task->then(task);
    operation_release(operation);
}

static void on_posted(struct belay_request *request)
{
    conclude(CONTAINER_OF(request, struct task, request));
}

static void run_on_caller(struct belay_request *request)
{
    struct task *task = CONTAINER_OF(request, struct task, request);
    task->run(task);
    if (belay_layer_enter() < 0)
        return;
    conclude(task);
    belay_layer_leave();
}

static void *serve(void *unused)
{
    prctl(PR_SET_NAME, "belay-disk");
    for (;;) {
        for (is_idle = 1; !submitted; is_idle = 1)
            futex_wait(&is_idle, 1, FUTEX_FOREVER);
        is_idle = 0;
        struct task *oldest = NULL;
        for (struct task *task = atomic_exchange(&submitted, NULL), *older; task; task = older) {
            older = task->next;
            task->next = oldest;
            oldest = task;
        }
        for (struct task *task = oldest, *newer; task; task = newer) {
            newer = task->next;
            task->run(task);
            belay_layer_post(&task->request);
        }
    }
    return unused;
}

int disk_start_thread(void)
{
    static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
    static bool has_started;
    int error = 0;
    pthread_mutex_lock(&starting);
    if (!has_started) {
        /* The program's signals are for its own threads. */
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pthread_t thread;
        error = pthread_create(&thread, NULL, serve, NULL);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        has_started = error == 0 && pthread_detach(thread) == 0;
    }
    pthread_mutex_unlock(&starting);
    return -error;
}

void disk_submit(struct task *task, struct operation *operation, task_fn *run, task_fn *then)
{
    bool is_for_caller = (operation->caller_waits && !operation->has_overlap) || belay_layer_is_sequenced();
    *task =
        (struct task){{.on_done = is_for_caller ? run_on_caller : on_posted}, operation, run, .then = then};
    operation->pending++;
    belay_layer_begin(&task->request);
    if (is_for_caller) {
        belay_layer_finish(&task->request, 0);
        return;
    }
    task->next = submitted;
    while (!atomic_compare_exchange_weak(&submitted, &task->next, task))
        continue;
    if (atomic_exchange(&is_idle, 0))
        futex_wake(&is_idle, 1);
}

static int lock_range(int fd, short type, int64_t position, uint64_t length)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = position, .l_len = (off_t)length};
    return TEMP_FAILURE_RETRY(fcntl(fd, F_SETLKW, &range)) < 0 ? -errno : 0;
}

static void move(struct task *task, struct iovec *pieces, int count, int64_t position)
{
    bool is_write = task->operation->is_write;
    while (count > 0) {
        ssize_t moved = TEMP_FAILURE_RETRY(
            (is_write ? pwritev : preadv)(task->operation->file->fd, pieces, count, position));
        if (moved <= 0) {
            task->error = moved < 0 ? -errno : is_write ? -EIO : 0;
            return;
        }
        task->moved += (uint64_t)moved;
        position += moved;
        for (; count > 0 && (size_t)moved >= pieces->iov_len; pieces++, count--)
            moved -= (ssize_t)pieces->iov_len;
        if (count > 0)
            *pieces = (struct iovec){(char *)pieces->iov_base + moved, pieces->iov_len - (size_t)moved};
    }
}

void disk_move(struct task *task, struct iovec *pieces, int count, int64_t position)
{
    const struct belay_file *file = task->operation->file;
    if (!file->is_on_nfs && !(file->hints.flags & BELAY_FILE_LOCKS)) {
        move(task, pieces, count, position);
        return;
    }
    uint64_t length = 0;
    for (int i = 0; i < count; i++)
        length += pieces[i].iov_len;
    if ((task->error =
             lock_range(file->fd, task->operation->is_write ? F_WRLCK : F_RDLCK, position, length)) < 0)
        return;
    move(task, pieces, count, position);
    int error = lock_range(file->fd, F_UNLCK, position, length);
    task->error = task->error < 0 ? task->error : error;
}
