#include "ckptd/replay/replay.h"

#include "ckptd/files/put_back.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/job.h"
#include "ckptd/ranks/journals.h"
#include "ckptd/restore/feed.h"
#include "ckptd/restore/preflight.h"
#include "ckptd/save/launch_state.h"
#include "ckptd/store/local_copies.h"
#include "ckptd/streams/pmi_server.h"
#include "ckptd/streams/stdin.h"
#include "ckptd/streams/stdout.h"
#include "ckptd/tree/offers.h"

#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/spawn.h"
#include "proto/base/clock.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

#define LOOK_SECONDS 0.002
#define DEATHS_AT_ONE_POINT 3

enum stage {
    IDLE,
    AWAITING_ORDER,
    AWAITING_FILES,
    PUTTING_BACK,
    LOADING,
    REPLAYING,
    AWAITING_REVIEW,
    REVIEWING,
};

static struct {
    enum stage stage;
    uint32_t rank;
    int signal;
    struct reason death;
    ev_timer look;
    struct images images;
    bool has_image;
} replay;

/* A thread does what takes long, or needs a ticket, which comes through the main one. */
static struct {
    pthread_t thread;
    bool is_started;
    _Atomic bool has_ended;
    int error;
    struct reason why;
    struct channel_changes changes;
} task;

static struct last_death {
    uint64_t frames_sent;
    uint32_t cut, count;
} * last_deaths; /* by rank */

bool replay_is_unsettled(void)
{
    return task.is_started || (replay.stage != IDLE && replay.stage != LOADING && replay.stage != REPLAYING &&
                               !ranks_are_ending());
}

/* The timer stops itself, once no thread is left. */
static void stop(void)
{
    replay.stage = IDLE;
}

static void give_up(const char *cause)
{
    struct reason why;
    fail(&why, 0, "%s, and cannot be replayed: %.*s", replay.death.text, REASON_MAX / 2, cause);
    stop();
    ranks_end_by_accident(SIGTERM, 128 + replay.signal, SCOPE_NODE, why.text);
}

static void note_if_caught_up(void)
{
    if (replay.stage == REPLAYING && !journal_of(replay.rank)->is_replaying) {
        replay.stage = AWAITING_REVIEW;
        tell_run(CHANNEL_CAUGHT_UP, (int)replay.rank, NULL, 0);
    }
}

static void *do_task(void *reviews)
{
    struct put_back files = {FOR_REPLAY,
                             job.site,
                             replay.has_image ? &replay.images.manifest : NULL,
                             replay.has_image ? &replay.images.recipes : NULL,
                             replay.rank,
                             .end_rank = replay.rank + 1};
    struct applying applying = {job.directory, replay.rank, true, .changes = &task.changes};
    files.checks_data = !reviews;
    task.error = (reviews ? put_back_review : put_back_plan)(&files, &task.why);
    if (task.error == 0 && !reviews)
        task.error = put_back_apply(&files, &applying, notify, &task.why);
    put_back_free(&files);
    task.has_ended = true;
    return NULL;
}

static int start_task(enum stage stage, struct reason *why)
{
    replay.stage = stage;
    task.has_ended = false;
    int error = pthread_create(&task.thread, NULL, do_task, stage == REVIEWING ? &task : NULL);
    task.is_started = error == 0;
    return error == 0 ? 0 : fail(why, -error, "cannot start a thread: %s", errno_text(error));
}

static void join_task(void)
{
    if (task.is_started)
        pthread_join(task.thread, NULL);
    task.is_started = false;
}

static int start_putting_back(struct reason *why)
{
    const struct journal *journal = journal_of(replay.rank);
    if (journal->first_usable_cut > job.committed_attempt)
        return fail(why, -ENOTSUP, "%.*s", REASON_MAX / 2, journal->why.text);
    images_close(&replay.images);
    replay.has_image = job.description.generation != 0;
    task.changes = (struct channel_changes){0};
    int error = replay.has_image ? images_open(&replay.images, job.directory, job.description.generation,
                                               replay.rank, replay.rank + 1, why)
                                 : 0;
    if (error < 0)
        return error;
    const struct tree_header *tree =
        replay.has_image ? &recipes_tree(&replay.images.recipes, replay.rank)->header : NULL;
    const struct rank_facts *facts = &board_desk(replay.rank)->facts;
    if (facts->shares_memory || (tree && tree->flags & TREE_SHARES))
        return fail(why, -ENOTSUP, "it shares memory with other processes");
    /* Their turns at what they share are in no journal. One that is still attached was behind a wrapper. */
    if (facts->attached != 0 || (tree && tree->count > 1))
        return fail(why, -ENOTSUP, "it is several processes");
    return start_task(PUTTING_BACK, why);
}

static int start_successor(struct reason *why)
{
    struct journal *journal = journal_of(replay.rank);
    bool has_image = replay.has_image;
    int error;
    tell_run(CHANNEL_CHANGES, true, &task.changes, sizeof(task.changes));
    if (replay.rank == 0)
        stdin_rewind();
    if (has_image &&
        ((replay.rank == 0 && (error = launch_state_load_input(&replay.images.manifest, why)) < 0) ||
         (error = feed_init(&replay.images.recipes, &job.site->files.homes, why)) < 0))
        return error;
    pmi_server_expect_successor(replay.rank, has_image);
    stdout_expect_successor(replay.rank, replay.signal != SIGKILL && replay.signal != SIGTERM);
    journal->base_cut = job.committed_attempt;
    journal->incarnation++;
    journal->is_replaying = true;
    replay.stage = has_image ? LOADING : REPLAYING;
    error = spawn_successor(replay.rank, has_image, why);
    if (replay.rank == 0)
        stdin_start();
    return error == 0 && has_image ? feed_start(why) : error;
}

static int look_at_loading(struct reason *why)
{
    struct feed_progress progress;
    int result = feed_result(&progress, why);
    /* A successor that has been killed is seen to when it is reaped. */
    if (result == 0 || result == -ECHILD) {
        feed_release(0);
        replay.stage = REPLAYING;
    }
    return result == -ECHILD ? 0 : result;
}

static int look_at_task(struct reason *why)
{
    join_task();
    if (replay.stage != PUTTING_BACK && replay.stage != REVIEWING)
        return 0;
    if (task.error < 0)
        return fail(why, task.error, "%s", task.why.text);
    if (replay.stage == PUTTING_BACK)
        return start_successor(why);
    stop();
    tell_run(CHANNEL_REPLAYED, (int)replay.rank, NULL, 0);
    return 0;
}

static void look(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct reason why;
    int result = 0;
    if (ranks_are_ending())
        stop();
    if (task.is_started && task.has_ended)
        result = look_at_task(&why);
    else if (replay.stage == AWAITING_FILES && !local_copies_are_flushing())
        result = start_putting_back(&why);
    else if (replay.stage == LOADING)
        result = look_at_loading(&why);
    if (result < 0)
        give_up(why.text);
    note_if_caught_up();
    if (replay.stage == IDLE && !task.is_started)
        ev_timer_stop(loop, timer);
}

void replay_on_run(const struct channel_frame *frame)
{
    struct reason why;
    if (frame->value && replay.stage == AWAITING_REVIEW && start_task(REVIEWING, &why) < 0)
        give_up(why.text);
    if (frame->value || replay.stage != AWAITING_ORDER)
        return;
    replay.stage = AWAITING_FILES;
    ev_timer_stop(EV_DEFAULT, &replay.look);
    ev_timer_init(&replay.look, look, 0, LOOK_SECONDS);
    ev_timer_start(EV_DEFAULT, &replay.look);
}

/* Returns how many times in a row it has now died with the same frames sent. */
static uint32_t count_death(uint32_t rank)
{
    if (!last_deaths)
        last_deaths = must_allocate(job.description.size, sizeof(*last_deaths));
    struct last_death *last = &last_deaths[rank];
    uint64_t frames_sent = journal_of(rank)->frames_sent;
    *last = (struct last_death){
        frames_sent, job.committed_attempt,
        last->frames_sent == frames_sent && last->cut == job.committed_attempt ? last->count + 1 : 1};
    return last->count;
}

/* A successor that is gone before its image has been fed. */
static void wait_out_loading(void)
{
    struct reason ignored;
    while (replay.stage == LOADING && look_at_loading(&ignored) > 0)
        clock_nap(MILLISECOND);
}

bool replay_on_exit(uint32_t rank, pid_t pid, int wait_status)
{
    const struct journal *journal = journal_of(rank);
    if (!journal || ranks_are_ending())
        return false;
    note_if_caught_up();
    bool is_successor = replay.stage != IDLE && replay.rank == rank;
    struct reason why;
    if (!WIFSIGNALED(wait_status)) {
        if (wait_status == 0)
            stdout_check_complete(rank);
        if (replay.stage >= AWAITING_REVIEW)
            return false;
        wait_out_loading();
        /* One that has never attached has nothing to catch up with. */
        if (is_successor && WEXITSTATUS(wait_status) == 0 && journal->tick == 0) {
            journal_of(rank)->is_replaying = false;
            note_if_caught_up();
        } else if (is_successor) {
            fail(&why, 0, "its successor exited with status %d before it had caught up",
                 WEXITSTATUS(wait_status));
            give_up(journal->first_usable_cut > job.committed_attempt ? journal->why.text : why.text);
        }
        return false;
    }
    if (replay.stage != IDLE && !is_successor) {
        fail(&why, 0, "rank %u has died too", rank);
        give_up(why.text);
        return false;
    }
    wait_out_loading();
    join_task(); /* a review, which waits for nobody */
    bool has_failed_to_load = replay.stage == LOADING;
    stop();
    offers_forget();
    replay.rank = rank;
    replay.signal = WTERMSIG(wait_status);
    describe_death(rank, pid, replay.signal, &replay.death);
    if (has_failed_to_load) {
        give_up("its image is damaged");
    } else if (count_death(rank) < DEATHS_AT_ONE_POINT) {
        replay.stage = AWAITING_ORDER;
        tell_run(CHANNEL_RANK_DIED, (int)rank, replay.death.text, strlen(replay.death.text));
    } else if (replay.signal == SIGKILL) { /* which need not be the program's fault */
        give_up("it has died at the same point each time");
    } else {
        fail(&why, 0, "%s at the same point %d times, and is given up on", replay.death.text,
             DEATHS_AT_ONE_POINT);
        ranks_end(SIGTERM, 128 + replay.signal, SCOPE_NODE, why.text);
    }
    return replay.stage == AWAITING_ORDER;
}
