#include "ckptd/pages/tracker.h"

#include "ckptd/job.h"
#include "ckptd/tree/callers.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#define ROUNDS_MAX 5
#define MOVE_ROUNDS_MAX 10
#define MOVE_LEFT_MAX (2 * MIB) /* of a process: what is not worth another round */
#define MOVE_OUTRUN_MIN (64 * MIB)
#define SAMPLED_MIN (256 * MIB)
#define GATHERING_SECONDS 0.25
#define FUTILE_PAUSE 3 /* attempts that do without storing ahead, after it has gained nothing */

/*  ESTIMATING -> GATHERING -> LOOKING -> STORING -> ESTIMATING ... -> READY
 *
 * The first LOOKING of much memory leads to SAMPLING instead, and that to GATHERING or READY. Protecting
 * every page of a job that outruns the store would cost it a fault for each, and gain nothing. */
enum stage {
    IDLE,
    ESTIMATING,
    GATHERING,
    LOOKING,
    SAMPLING,
    STORING,
    READY,
};

/* One process's share of a stage, or its capture. */
struct task {
    struct task *next;
    struct tracked *process;
    int (*run)(struct task *task);
    int socket; /* on which the process waits, or -1 */
    bool is_let_go;
    uint64_t ranges, range_count, estimate;
    pthread_t thread;
    bool has_thread;
    _Atomic bool is_done;
    int error;
    struct reason why;
};

/* The sinks' threads read the list while the main one adds to it. Entries go only between attempts. */
static _Atomic(struct tracked *) processes;
static void (*wake_main)(void);
static ev_timer gathering;
static bool is_unavailable;
static unsigned attempts_to_skip;
static _Atomic bool has_overflowed;

static struct {
    enum stage stage;
    struct storing storing;
    void (*on_ready)(int error, const struct reason *why);
    struct task *tasks;
    unsigned rounds, misses;
    bool has_sampled;
    uint32_t expected, gathered;
    uint64_t last_estimate;
} own;

static struct tracked *find(pid_t pid)
{
    struct tracked *process = processes;
    while (process && process->pid != pid)
        process = process->next;
    return process;
}

static void forget_the_dead(void)
{
    struct tracked *living = NULL;
    for (struct tracked *process = processes, *next; process; process = next) {
        next = process->next;
        tracked_drop_buffer(process);
        process->is_captured = false;
        if (kill(process->pid, 0) == 0) {
            process->next = living;
            living = process;
            continue;
        }
        tracked_free(process);
    }
    processes = living;
}

/* Tasks */

static struct task *add_task(struct tracked *process, int socket)
{
    struct task *task = must_allocate(1, sizeof(*task));
    *task = (struct task){own.tasks, process, .socket = socket};
    return own.tasks = task;
}

static void let_go(struct task *task)
{
    if (task->socket >= 0 && !task->is_let_go)
        tree_send(task->socket, &(struct tree_message){TREE_REPLY, task->error,
                                                       .id = (uint64_t)task->process->pid, .why = task->why});
    task->is_let_go = true;
}

/* Only on the loop's thread, since libev may still act on a number that has been closed. */
static void release(struct task *task)
{
    let_go(task);
    close_fd(&task->socket);
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    TEMP_FAILURE_RETRY(sem_wait(&own.storing.deposit->turns));
    task->error = task->run(task);
    sem_post(&own.storing.deposit->turns);
    task->is_done = true;
    wake_main();
    return NULL;
}

static void start(struct task *task, int (*run)(struct task *task))
{
    task->run = run;
    task->is_done = false;
    if (!(task->has_thread = pthread_create(&task->thread, NULL, run_task, task) == 0))
        run_task(task);
}

static void start_all(enum stage stage, int (*run)(struct task *task))
{
    own.stage = stage;
    for (struct task *task = own.tasks; task; task = task->next)
        start(task, run);
    wake_main();
}

static bool join_all(void)
{
    bool are_over = true;
    for (struct task *task = own.tasks; task; task = task->next) {
        bool is_done = !task->run || task->is_done;
        if (task->has_thread && is_done)
            pthread_join(task->thread, NULL);
        task->has_thread &= !is_done;
        if (is_done && task->is_let_go)
            release(task);
        are_over &= is_done;
    }
    return are_over;
}

static void drop_tasks(void)
{
    for (struct task *task; (task = own.tasks); free(task)) {
        own.tasks = task->next;
        release(task);
    }
}

static int estimate(struct task *task)
{
    int error = deposit_open(own.storing.deposit, &task->why);
    task->estimate = error < 0 ? 0 : tracked_estimate(task->process, &own.storing);
    return error;
}

static bool is_to_be_sampled(const struct tracked *process)
{
    return !own.has_sampled && process->view.unknown_bytes > SAMPLED_MIN;
}

static int look_and_protect(struct task *task)
{
    int error = tracked_look(task->process, task->ranges, task->range_count, &own.storing, &task->why);
    tracked_protect(task->process, is_to_be_sampled(task->process));
    return error;
}

static int sample(struct task *task)
{
    bool outruns = is_to_be_sampled(task->process) && tracked_outruns_store(task->process, &own.storing);
    task->estimate = outruns ? task->process->view.unknown_bytes : 0;
    return 0;
}

static int store_ahead(struct task *task)
{
    return own.storing.send ? own.storing.send(task->process, false, &task->why)
                            : tracked_store_ahead(task->process, &own.storing, &task->why);
}

static int capture(struct task *task)
{
    struct tracked *process = task->process;
    task->error = tracked_look(process, task->ranges, task->range_count, &own.storing, &task->why);
    if (task->error == 0)
        task->error = own.storing.send ? own.storing.send(process, true, &task->why)
                                       : tracked_capture(process, &own.storing, &task->why);
    if (own.storing.send
            ? process->view.unknown_bytes > MOVE_OUTRUN_MIN
            : !own.storing.is_paused && process->view.unknown_bytes > tracked_buffer_max(process))
        has_overflowed = true;
    process->is_captured = task->error == 0;
    let_go(task);
    return task->error;
}

/* Storing ahead */

static void get_ready(int error, const struct reason *why)
{
    struct reason cause = *why;
    ev_timer_stop(EV_DEFAULT, &gathering);
    drop_tasks();
    own.stage = READY;
    own.on_ready(error, &cause);
}

static void do_without(void)
{
    get_ready(0, &(struct reason){""});
}

static void gather(void)
{
    drop_tasks();
    own.stage = GATHERING;
    own.expected = UINT32_MAX;
    own.gathered = 0;
    struct control_message message;
    control_init(&message, CONTROL_STAND_STILL);
    message.attempt = job.attempt;
    tell_daemon(&message);
    ev_timer_again(EV_DEFAULT, &gathering);
}

static void on_estimates(void)
{
    uint64_t total = 0, count = 0;
    bool overflows = false;
    for (const struct task *task = own.tasks; task; task = task->next, count++) {
        total += min_u64(task->estimate, UINT64_MAX / JOB_RANKS_MAX / 2);
        /* Half, since copying to the buffer is part of the pause. */
        overflows |=
            task->estimate > (own.storing.send ? MOVE_LEFT_MAX : tracked_buffer_max(task->process) / 2);
    }
    bool has_gained = own.rounds == 0 || total < own.last_estimate / 3 * 2;
    if (own.rounds == 1 && !has_gained && overflows && !own.storing.send)
        attempts_to_skip = FUTILE_PAUSE;
    overflows |= own.rounds == 0 && count < job.end_rank - job.first_rank;
    if (!overflows || !has_gained || own.rounds++ >= (own.storing.send ? MOVE_ROUNDS_MAX : ROUNDS_MAX))
        do_without();
    else
        gather();
}

static void on_samples(void)
{
    uint64_t outrunning = 0;
    for (const struct task *task = own.tasks; task; task = task->next)
        outrunning += task->estimate;
    own.has_sampled = true;
    if (3 * outrunning > 2 * own.last_estimate)
        do_without();
    else
        gather();
}

static void begin_round(void)
{
    drop_tasks();
    for (struct tracked *process = processes; process; process = process->next)
        add_task(process, -1);
    start_all(ESTIMATING, estimate);
}

static void on_looks(void)
{
    bool samples = false;
    own.last_estimate = 0;
    for (struct task *task = own.tasks; task; task = task->next) {
        own.last_estimate += task->process->view.unknown_bytes;
        samples |= is_to_be_sampled(task->process);
        release(task);
    }
    own.has_sampled = !samples;
    start_all(samples ? SAMPLING : STORING, samples ? sample : store_ahead);
}

void tracker_poll(void)
{
    if (!join_all() || own.storing.is_cancelled || own.stage == IDLE || own.stage == GATHERING ||
        own.stage == READY)
        return;
    const struct task *failed = own.tasks;
    while (failed && failed->error == 0)
        failed = failed->next;
    if (failed)
        get_ready(failed->error, &failed->why);
    else if (own.stage == ESTIMATING)
        on_estimates();
    else if (own.stage == LOOKING)
        on_looks();
    else if (own.stage == SAMPLING)
        on_samples();
    else
        begin_round();
}

static void look_if_all_stand_still(void)
{
    if (own.stage != GATHERING || own.gathered < own.expected)
        return;
    ev_timer_stop(EV_DEFAULT, &gathering);
    start_all(LOOKING, look_and_protect);
}

void tracker_on_count(uint32_t count)
{
    own.expected = count;
    look_if_all_stand_still();
}

/* A move has too much to lose to give up at once. */
static void fail_to_gather(void)
{
    if (own.storing.send && !is_unavailable && own.misses++ < MOVE_ROUNDS_MAX)
        gather();
    else
        do_without();
}

static void on_gathering_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    fail_to_gather();
}

/* The processes' messages */

static void on_track(struct caller_link *link, struct tree_message *message)
{
    char byte;
    bool can_track = own.stage != IDLE && job.tracking != TRACKING_OFF && message->fd_count == 2 &&
                     process_vm_readv(link->pid, &(struct iovec){&byte, 1}, 1,
                                      &(struct iovec){(void *)message->offset, 1}, 1, 0) == 1;
    /* What is registered stays so for as long as the first descriptors are open. */
    if (can_track && !find(link->pid)) {
        struct tracked *process = tracked_new(link->pid, message->fds);
        message->fd_count = 0;
        process->next = processes;
        processes = process;
    }
    callers_reply(link, (struct tree_message){.error = can_track ? 0 : -ENOTSUP});
}

static bool is_busy(const struct tracked *process)
{
    const struct task *task = own.tasks;
    while (task && task->process != process)
        task = task->next;
    return task;
}

static void on_ranges(struct caller_link *link, struct tree_message *message)
{
    bool is_early = message->flags & TREE_IS_EARLY;
    bool is_due = own.stage == (is_early ? GATHERING : READY) && !own.storing.is_cancelled;
    struct tracked *process =
        message->error == 0 && message->length <= TRACKED_RANGES_MAX ? find(link->pid) : NULL;
    int socket = is_due && process && !is_busy(process) ? fcntl(link->reader.fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (socket < 0) {
        callers_reply(link, (struct tree_message){.error = -ECANCELED,
                                                  .why = {"has shown its memory when that was of no use"}});
        is_unavailable |= is_due && message->error == -ENOTSUP;
        if (is_due && is_early && (!own.storing.send || is_unavailable))
            do_without();
        return;
    }
    struct task *task = add_task(process, socket);
    task->ranges = message->offset;
    task->range_count = message->length;
    own.gathered++;
    if (is_early)
        look_if_all_stand_still();
    else
        start(task, capture);
}

void tracker_init(void (*wake)(void))
{
    wake_main = wake;
    ev_timer_init(&gathering, on_gathering_over, 0, GATHERING_SECONDS);
    callers_handlers[TREE_TRACK] = on_track;
    callers_handlers[TREE_RANGES] = on_ranges;
}

void tracker_begin(struct deposit *deposit, bool skips,
                   int (*send)(struct tracked *process, bool is_last, struct reason *why),
                   void (*on_ready)(int error, const struct reason *why))
{
    own = (__typeof__(own)){.storing = {deposit, .send = send}, .on_ready = on_ready, .has_sampled = send};
    has_overflowed = false;
    forget_the_dead();
    for (struct tracked *process = processes; process; process = process->next)
        for (size_t i = 0; i < process->view.count; i++)
            process->view.pieces[i].sent = 0;
    skips |= is_unavailable || job.tracking == TRACKING_OFF || (attempts_to_skip > 0 && !send);
    attempts_to_skip -= attempts_to_skip > 0;
    if (skips)
        do_without();
    else
        begin_round();
}

void tracker_note_paused(bool is_paused)
{
    own.storing.is_paused = is_paused;
}

bool tracker_end(void)
{
    own.storing.is_cancelled = true;
    ev_timer_stop(EV_DEFAULT, &gathering);
    if (!join_all())
        return false;
    drop_tasks();
    own.stage = IDLE;
    return true;
}

void tracker_tidy(void)
{
    forget_the_dead();
}

uint64_t tracker_savings(pid_t pid)
{
    const struct tracked *process = find(pid);
    return process ? process->view.bytes - min_u64(process->view.bytes, tracked_buffer_max(process)) : 0;
}

bool tracker_has_overflowed(void)
{
    return atomic_exchange(&has_overflowed, false);
}

int tracker_put(const struct image_record *record, FILE *recipe, struct reason *why)
{
    struct tracked *process = find((pid_t)record->flags);
    return process ? tracked_put(process, record, recipe, &own.storing, why)
                   : fail(why, -EBADMSG, "an image names memory that was not captured");
}
