#include "tools/belay/replays.h"

#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/commit.h"
#include "tools/belay/spool.h"

#include <errno.h>

static struct {
    struct node *node; /* or NULL */
    int rank;
    struct reason death;
    int64_t began;
    bool awaits_checkpoint;
    uint32_t lists_awaited;
    struct bytes files;
} replay;

void replays_begin(void)
{
    replay.node = NULL;
    replay.awaits_checkpoint = false;
}

void replays_go_on(void)
{
    if (!replay.awaits_checkpoint || commit_is_busy())
        return;
    replay.awaits_checkpoint = false;
    replay.lists_awaited = roster.count;
    replay.files.start = replay.files.end;
    roster_send(CHANNEL_LIST_FILES, 0, NULL, 0);
}

static int on_death(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    struct reason room;
    const char *death = node_says(node, SCOPE_NODE, frame->body, &room);
    if (replay.node && replay.rank != frame->value)
        return fail(why, -EBUSY, "%s, and cannot be replayed: rank %d has died too", replay.death.text,
                    frame->value);
    if (frame->value == 0 && spool_has_overflowed())
        return fail(why, -ENOSPC, "%s, and cannot be replayed: too much has come on stdin", death);
    replay.began = replay.node ? replay.began : clock_now();
    replay.node = node;
    replay.rank = frame->value;
    replay.awaits_checkpoint = true;
    fail(&replay.death, 0, "%s", death);
    replays_go_on();
    return 0;
}

int replays_on_frame(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    const struct control_job *job = &roster.launch->manifest.job;
    if (frame->type == CHANNEL_RANK_DIED)
        return on_death(node, frame, why);
    if (!replay.node)
        return 0;
    if (frame->type == CHANNEL_REPLAYED) {
        complain(0, "job \"%s\": rank %d has caught up after %.2f s; the others ran on", job->name,
                 replay.rank, (double)(clock_now() - replay.began) / SECOND);
        replay.node = NULL;
        return 0;
    }
    bytes_append(&replay.files, frame->body, frame->length);
    if (--replay.lists_awaited > 0)
        return 0;
    complain(0, "job \"%s\": %s; replaying it from %s", job->name, replay.death.text,
             generation_name(job->generation, why));
    node_send(replay.node, CHANNEL_REPLAY, replay.rank, replay.files.data + replay.files.start,
              replay.files.end - replay.files.start);
    return 0;
}
