#include "ckptd/tree/offers.h"

#include "ckptd/files/base/map.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/job.h"
#include "ckptd/ranks/descendants.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/table.h"
#include "ckptd/tree/callers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOOK_SECONDS 0.1

struct offer {
    bool is_made, is_exact;
    uint64_t value;
    unsigned fd_count;
    int fds[2];
};

static struct restorer {
    uint32_t rank;
    pid_t pid;
    struct caller_link *link; /* while it waits */
    uint64_t awaited;         /* an offer, or 0 for the others */
} * restorers;
static size_t count, restored;
static struct map offers;
static ev_timer look;
static bool is_held;

static struct restorer *find_restorer(const struct caller_link *link)
{
    for (struct restorer *restorer = restorers; restorer < restorers + count; restorer++)
        if (restorer->pid == link->pid)
            return restorer;
    return NULL;
}

static void on_gone(struct caller_link *link)
{
    struct restorer *restorer = find_restorer(link);
    if (restorer)
        restorer->link = NULL;
}

static struct restorer *let_wait(struct caller_link *link, uint64_t awaited)
{
    struct restorer *restorer = find_restorer(link);
    if (restorer) {
        *restorer = (struct restorer){restorer->rank, restorer->pid, link, awaited};
        link->on_gone = on_gone;
    } else {
        callers_hang_up(link);
    }
    return restorer;
}

static void give(const struct caller_link *link, const struct offer *offer, uint32_t flags, int error)
{
    callers_reply(link, (struct tree_message){.error = error,
                                              .flags = flags,
                                              .offset = offer->value,
                                              .fd_count = offer->fd_count,
                                              .fds = {offer->fds[0], offer->fds[1]}});
}

/* A mapping shows only how long its file is at least. */
static int fit_length(struct offer *offer, const struct tree_message *message)
{
    struct stat status;
    bool is_exact = message->flags & TREE_IS_EXACT;
    if (offer->fd_count == 0 || offer->is_exact ||
        (!is_exact && (fstat(offer->fds[0], &status) < 0 || (uint64_t)status.st_size >= message->length)))
        return 0;
    offer->is_exact = is_exact;
    return ftruncate(offer->fds[0], (off_t)message->length) < 0 ? -errno : 0;
}

static void on_offer(struct caller_link *link, struct tree_message *message)
{
    struct offer *offer = map_enter(&offers, KEY_OF(message->id), sizeof(*offer));
    bool is_first = !offer->is_made;
    if (is_first && message->flags & TREE_WAITS) {
        let_wait(link, message->id);
        return;
    }
    if (is_first) {
        *offer = (struct offer){
            true, false, message->offset, message->fd_count, {message->fds[0], message->fds[1]}};
        message->fd_count = 0;
    }
    give(link, offer, is_first ? TREE_IS_FIRST : 0, fit_length(offer, message));
    for (struct restorer *restorer = restorers; is_first && restorer < restorers + count; restorer++) {
        if (restorer->link && restorer->awaited == message->id) {
            give(restorer->link, offer, 0, 0);
            restorer->link = NULL;
        }
    }
}

static void close_offer(const void *key, void *value, void *unused)
{
    (void)key, (void)unused;
    for (struct offer *offer = value; offer->fd_count > 0;)
        close(offer->fds[--offer->fd_count]);
}

static void end(bool lets_go)
{
    map_visit(&offers, close_offer, NULL);
    map_clear(&offers);
    for (struct restorer *restorer = restorers; restorer < restorers + count; restorer++) {
        if (restorer->link && lets_go)
            callers_reply(restorer->link, (struct tree_message){0});
        else if (restorer->link)
            callers_hang_up(restorer->link);
    }
    count = restored = 0;
    ev_timer_stop(EV_DEFAULT, &look);
    callers_handlers[TREE_OFFER] = callers_handlers[TREE_RESTORED] = NULL;
}

static void on_restored(struct caller_link *link, struct tree_message *message)
{
    (void)message;
    if (let_wait(link, 0) && ++restored == count && !is_held)
        end(true);
}

void offers_hold(bool holds)
{
    is_held = holds;
    if (!holds && offers_are_complete())
        end(true);
}

bool offers_are_complete(void)
{
    return restored == count;
}

/* The reaper sees to a rank's first process, but the others would be waited for in vain. */
static void look_for_deaths(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    for (const struct restorer *restorer = restorers; restorer < restorers + count && !ranks_are_ending();
         restorer++) {
        struct process process;
        struct reason why;
        if (restorer->pid == ranks_pid(restorer->rank) ||
            (process_describe(restorer->pid, &process) && !process.is_zombie))
            continue;
        bool has_failed = board_desk(restorer->rank)->restore_has_failed;
        fail(&why, 0, "%s: a process of rank %u %s", job_restore_failure(&why), restorer->rank,
             has_failed ? "could not be restored" : "was killed while it was being restored");
        if (has_failed)
            tell_run(CHANNEL_DAMAGED, 0, NULL, 0);
        (has_failed ? ranks_end : ranks_end_by_accident)(SIGKILL, EXIT_NOT_STARTED, SCOPE_NODE, why.text);
    }
}

void offers_expect(uint32_t rank, pid_t pid)
{
    if (count == 0) {
        ev_timer_init(&look, look_for_deaths, LOOK_SECONDS, LOOK_SECONDS);
        ev_timer_start(EV_DEFAULT, &look);
        callers_handlers[TREE_OFFER] = on_offer;
        callers_handlers[TREE_RESTORED] = on_restored;
    }
    ARRAY_ADD(restorers, count) = (struct restorer){rank, .pid = pid};
}

void offers_forget(void)
{
    end(false);
}
