#include "tools/belay/scheduler/preemption.h"

#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/scheduler/allocation.h"
#include "tools/belay/supervisor/migration.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <string.h>

/* For a pre-empted job that has not reached MPI_Init, and perhaps never will. It has no work to lose. */
#define START_UP_PATIENCE_SECONDS 1.0
#define MARGIN_BASE (30 * SECOND)
#define SLACK (2 * SECOND) /* in what the controller says */
#define CONTROLLER_SHARE 4 /* of the margin: for so long its last word is awaited */

static struct {
    int64_t began, end; /* the second is 0 until it is known, and once the job has been told to stop */
    bool has_asked_to_measure;
    int64_t asked_at; /* for the controller's last word; or 0 */
    ev_timer step, start_up;
    ev_prepare review;
} limit;

static void stop_at_checkpoint(const char *cause)
{
    complain(0, "job \"%s\": %s; saving it, and then it stops", start.launch->manifest.job.name, cause);
    migration_cancel("it is being stopped");
    node_send(nodes.placed[0], CHANNEL_CHECKPOINT, true, NULL, 0);
}

/* Every process of the job may have had the signal, and each of them tells of it. */
static void on_signal(int signal)
{
    bool is_restored = start.launch->manifest.job.flags & JOB_RESTORED, is_first = start.preempted_by == 0;
    start.preempted_by = signal;
    if (!is_first || start.is_ending)
        return;
    if (start.is_running) {
        struct reason cause;
        fail(&cause, 0, "signal %d (%s)", signal, strsignal(signal));
        stop_at_checkpoint(cause.text);
        ev_now_update(main_loop);
        if (!is_restored)
            ev_timer_start(main_loop, &limit.start_up);
    } else if (is_restored) {
        supervisor_fail(EXIT_STOPPED, FAILURE_DELIBERATE, "the job was stopped before it had been restored");
    } else {
        supervisor_end_by_signal(signal);
    }
}

static void give_up(void)
{
    if (start.preempted_by != 0 && !start.is_ending)
        supervisor_end_by_signal(start.preempted_by);
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    if (frame->type == CHANNEL_PREEMPTED)
        on_signal(frame->value);
    else
        give_up();
}

static void on_start_up_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    if (!start.has_started_up)
        give_up();
}

static int64_t margin(void)
{
    const struct launch *launch = start.launch;
    return launch->margin_ms > 0 ? launch->margin_ms * MILLISECOND
                                 : MARGIN_BASE + 2 * launch->manifest.longest_commit_ms * MILLISECOND;
}

static bool needs_measuring(void)
{
    return start.launch->margin_ms == 0 && start.launch->manifest.longest_commit_ms == 0 &&
           !limit.has_asked_to_measure;
}

static bool is_timed(void)
{
    return limit.end != 0 && start.is_running && !start.is_ending && start.preempted_by == 0;
}

/* Each commit may change the margin. */
static void review(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher, (void)events;
    ev_timer_stop(loop, &limit.step);
    if (!is_timed())
        return;
    /* With no time at all, a job that requeues itself would never get on. */
    int64_t span = limit.end - limit.began, time_to_run = span > margin() ? span - margin() : span / 2;
    int64_t due = limit.asked_at != 0 ? limit.asked_at + (span - time_to_run) / CONTROLLER_SHARE
                                      : limit.began + (needs_measuring() ? time_to_run / 2 : time_to_run);
    ev_now_update(loop);
    ev_timer_set(&limit.step, (double)(due - clock_now()) / SECOND, 0);
    ev_timer_start(loop, &limit.step);
}

/* An administrator may have given it more. */
static void on_last_word(int64_t left, const struct reason *why)
{
    (void)why;
    bool is_extended = left >= 0 && clock_now() + left > limit.end + SLACK;
    if (is_timed() && !is_extended && left != -ENOENT)
        stop_at_checkpoint("its time limit is near");
    limit.end = is_timed() && is_extended ? clock_now() + left : 0;
    limit.asked_at = 0;
}

static void on_step(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    if (limit.asked_at != 0) {
        on_last_word(-ETIMEDOUT, NULL);
    } else if (needs_measuring()) {
        limit.has_asked_to_measure = true;
        node_send(nodes.placed[0], CHANNEL_CHECKPOINT, false, NULL, 0);
    } else {
        limit.asked_at = clock_now();
        allocation_ask_time_left(on_last_word);
    }
}

static void on_first_word(int64_t left, const struct reason *why)
{
    limit.began = clock_now();
    limit.end = left < 0 ? 0 : limit.began + left;
    if (left < 0 && left != -ENOENT)
        complain(0, "%s; the job will not stop by itself before its time limit", why->text);
    if (left >= 0 && left <= margin())
        complain(0, "the allocation has %ld s left, and the margin is %ld s; the job will stop half-way",
                 left / SECOND, margin() / SECOND);
}

void preemption_begin(void)
{
    limit = (__typeof__(limit)){0};
    start.on_preemption = on_signal;
    nodes.on_frame[CHANNEL_PREEMPTED] = nodes.on_frame[CHANNEL_NOT_STOPPED] = on_frame;
    ev_init(&limit.step, on_step);
    ev_timer_init(&limit.start_up, on_start_up_over, START_UP_PATIENCE_SECONDS, 0);
    ev_prepare_init(&limit.review, review);
    ev_prepare_start(main_loop, &limit.review);
    allocation_ask_time_left(on_first_word);
}

void preemption_end(void)
{
    allocation_ask_time_left(NULL);
    ev_prepare_stop(main_loop, &limit.review);
    ev_timer_stop(main_loop, &limit.step);
    ev_timer_stop(main_loop, &limit.start_up);
}
