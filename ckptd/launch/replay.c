#include "ckptd/launch/replay.h"

#include "ckptd/launch/input.h"
#include "ckptd/launch/job.h"
#include "ckptd/launch/journals.h"
#include "ckptd/launch/launch_state.h"
#include "ckptd/launch/levels.h"
#include "ckptd/launch/live_files.h"
#include "ckptd/launch/output.h"
#include "ckptd/launch/pmi_server.h"
#include "ckptd/launch/ranks.h"
#include "ckptd/restore/feed.h"
#include "ckptd/restore/preflight.h"
#include "ckptd/store/store.h"

#include "proto/base/clock.h"

#include <errno.h>
#include <string.h>
#include <sys/wait.h>

#define LOOK_SECONDS 0.002
#define DEATHS_AT_ONE_POINT 3

enum stage {
    IDLE,
    AWAITING_ORDER,
    AWAITING_FILES,
    LOADING,
    REPLAYING,
};

static struct {
    enum stage stage;
    uint32_t rank;
    int signal;
    struct reason death;
    ev_timer look;
    /* After a failure, threads may use these until the process ends. */
    struct manifest manifest;
    struct recipes recipes;
} replay;

static uint32_t base_cut;

static struct last_death {
    uint64_t frames_sent;
    uint32_t cut, count;
} * last_deaths; /* by rank */

void replay_note_cut(void)
{
    output_note_cut();
    input_note_cut();
}

void replay_note_commit(uint32_t attempt)
{
    base_cut = attempt;
    output_note_commit();
    input_note_commit();
}

bool replay_awaits_successor(void)
{
    return replay.stage != IDLE && replay.stage < LOADING && !ranks_are_ending();
}

static void stop(void)
{
    replay.stage = IDLE;
    ev_timer_stop(EV_DEFAULT, &replay.look);
}

static void give_up(const char *cause)
{
    struct reason why;
    fail(&why, 0, "%s, and cannot be replayed: %.*s", replay.death.text, REASON_MAX / 2, cause);
    stop();
    ranks_end_by_accident(SIGTERM, 128 + replay.signal, SCOPE_NODE, why.text);
}

static void finish_if_caught_up(void)
{
    if (replay.stage == REPLAYING && !journal_of(replay.rank)->is_replaying) {
        stop();
        tell_run(CHANNEL_REPLAYED, (int)replay.rank, NULL, 0);
    }
}

static int load_recipes(struct reason *why)
{
    replay.recipes =
        (struct recipes){job.directory, &replay.manifest, replay.rank, .end_rank = replay.rank + 1};
    int error = store_read_manifest(job.directory, job.description.generation, &replay.manifest, why);
    if (error == 0 && (error = recipes_load(&replay.recipes, why)) == 0)
        error = restore_check(&replay.recipes, why);
    return error;
}

static int start_successor(struct reason *why)
{
    struct journal *journal = journal_of(replay.rank);
    bool has_image = job.description.generation != 0;
    if (journal->first_usable_cut > base_cut)
        return fail(why, -ENOTSUP, "%.*s", REASON_MAX / 2, journal->why.text);
    int error = has_image ? load_recipes(why) : 0;
    if (error < 0 ||
        (error = live_files_put_back(replay.rank, has_image ? &replay.recipes : NULL, base_cut, why)) < 0)
        return error;
    if (replay.rank == 0)
        input_rewind();
    if (has_image && ((replay.rank == 0 && (error = launch_state_load_input(&replay.manifest, why)) < 0) ||
                      (error = feed_init(&replay.recipes, why)) < 0))
        return error;
    pmi_server_expect_successor(replay.rank, has_image);
    output_expect_successor(replay.rank, replay.signal != SIGKILL && replay.signal != SIGTERM);
    journal->base_cut = base_cut;
    journal->incarnation++;
    journal->is_replaying = true;
    replay.stage = has_image ? LOADING : REPLAYING;
    error = ranks_start_successor(replay.rank, has_image, why);
    return error == 0 && has_image ? feed_start(why) : error;
}

static int look_at_loading(struct reason *why)
{
    struct feed_progress progress;
    int result = feed_wait(0, &progress, why);
    if (result == 0) {
        feed_release();
        recipes_free(&replay.recipes);
        manifest_free(&replay.manifest);
        replay.stage = REPLAYING;
    }
    return result;
}

static void look(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)timer;
    (void)events;
    struct reason why;
    int result = 0;
    if (ranks_are_ending())
        stop();
    else if (replay.stage == AWAITING_FILES && !levels_are_flushing())
        result = start_successor(&why);
    else if (replay.stage == LOADING)
        result = look_at_loading(&why);
    if (result < 0)
        give_up(why.text);
    finish_if_caught_up();
}

void replay_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_LIST_FILES) {
        live_files_report(base_cut);
    } else if (replay.stage == AWAITING_ORDER) {
        live_files_set(frame->body, frame->length);
        replay.stage = AWAITING_FILES;
        ev_timer_init(&replay.look, look, 0, LOOK_SECONDS);
        ev_timer_start(EV_DEFAULT, &replay.look);
    }
}

/* Returns how many times in a row it has now died with the same frames sent. */
static uint32_t count_death(uint32_t rank)
{
    if (!last_deaths)
        last_deaths = must_allocate(job.description.size, sizeof(*last_deaths));
    struct last_death *last = &last_deaths[rank];
    uint64_t frames_sent = journal_of(rank)->frames_sent;
    *last =
        (struct last_death){frames_sent, base_cut,
                            last->frames_sent == frames_sent && last->cut == base_cut ? last->count + 1 : 1};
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
    finish_if_caught_up();
    bool is_successor = replay.stage != IDLE && replay.rank == rank;
    struct reason why;
    if (!WIFSIGNALED(wait_status)) {
        /* One that has never attached has nothing to catch up with. */
        if (is_successor && WEXITSTATUS(wait_status) == 0 && journal->tick == 0) {
            journal_of(rank)->is_replaying = false;
            finish_if_caught_up();
        } else if (is_successor) {
            fail(&why, 0, "its successor exited with status %d before it had caught up",
                 WEXITSTATUS(wait_status));
            give_up(journal->first_usable_cut > base_cut ? journal->why.text : why.text);
        }
        return false;
    }
    if (replay.stage != IDLE && !is_successor) {
        fail(&why, 0, "rank %u has died too", rank);
        give_up(why.text);
        return false;
    }
    wait_out_loading();
    bool has_failed_to_load = replay.stage == LOADING;
    stop();
    replay.rank = rank;
    replay.signal = WTERMSIG(wait_status);
    ranks_describe_death(rank, pid, replay.signal, &replay.death);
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
