#include "tools/belay/recovery/replay.h"

#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/supervisor/commit.h"
#include "tools/belay/supervisor/interval.h"
#include "tools/belay/supervisor/stdin.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>

static struct {
    struct node *node; /* or NULL */
    int rank;
    struct reason death;
    int64_t began;
    bool awaits_checkpoint;
    bool has_caught_up;
    uint32_t round;
    struct barrier flushed;
} replay;

static ev_prepare before_waiting;

/* The rank's node reads what all have done to files. */
static void flush_logs(bool has_caught_up)
{
    replay.has_caught_up = has_caught_up;
    nodes_send(CHANNEL_FLUSH_FILES, (int)++replay.round, NULL, 0);
}

static void go_on(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
    if (!replay.awaits_checkpoint || commit_is_busy() || start.is_ending)
        return;
    replay.awaits_checkpoint = false;
    commit_hold(true); /* until the replay is known to be sound */
    flush_logs(false);
}

static int on_death(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    struct reason room;
    const char *death = node_says(node, SCOPE_NODE, frame->body, &room);
    if (replay.node && replay.rank != frame->value)
        return fail(why, -EBUSY, "%s, and cannot be replayed: rank %d has died too", replay.death.text,
                    frame->value);
    if (frame->value == 0 && stdin_has_overflowed())
        return fail(why, -ENOSPC, "%s, and cannot be replayed: too much has come on stdin", death);
    replay.began = replay.node ? replay.began : clock_now();
    replay.node = node;
    replay.rank = frame->value;
    replay.awaits_checkpoint = true;
    replay.round++; /* a review is of no more use */
    fail(&replay.death, 0, "%s", death);
    start.is_replaying = true;
    return 0;
}

/* Fails if the whole job must be rolled back. */
static int take_step(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    const struct control_job *job = &start.launch->manifest.job;
    if (frame->type == CHANNEL_RANK_DIED)
        return on_death(node, frame, why);
    if (!replay.node)
        return 0;
    if (frame->type == CHANNEL_REPLAYED) {
        interval_note_failure();
        complain(0, "job \"%s\": rank %d has caught up after %.2f s; the others ran on", job->name,
                 replay.rank, (double)(clock_now() - replay.began) / SECOND);
        replay.node = NULL;
        start.is_replaying = false;
        commit_hold(false);
        return 0;
    }
    if (frame->type == CHANNEL_CAUGHT_UP)
        flush_logs(true);
    if (frame->type == CHANNEL_CAUGHT_UP || (uint32_t)frame->value != replay.round ||
        !barrier_arrive(&replay.flushed, replay.round))
        return 0;
    if (!replay.has_caught_up)
        complain(0, "job \"%s\": %s; replaying it from %s", job->name, replay.death.text,
                 generation_name(job->generation, why));
    node_send(replay.node, CHANNEL_REPLAY, replay.has_caught_up, NULL, 0);
    return 0;
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    struct reason why;
    if (!start.is_ending && take_step(node, frame, &why) < 0)
        supervisor_fail(1, FAILURE_ACCIDENT, why.text);
}

void replay_begin(void)
{
    replay = (__typeof__(replay)){0};
    nodes.on_frame[CHANNEL_RANK_DIED] = nodes.on_frame[CHANNEL_CAUGHT_UP] = on_frame;
    nodes.on_frame[CHANNEL_FLUSH_FILES] = nodes.on_frame[CHANNEL_REPLAYED] = on_frame;
    ev_prepare_init(&before_waiting, go_on);
    ev_prepare_start(main_loop, &before_waiting);
}

void replay_end(void)
{
    ev_prepare_stop(main_loop, &before_waiting);
}
