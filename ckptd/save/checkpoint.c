#include "ckptd/save/checkpoint.h"

#include "ckptd/bucket/cache.h"
#include "ckptd/daemon_link.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/files/watch/job_files.h"
#include "ckptd/job.h"
#include "ckptd/move/departure.h"
#include "ckptd/pages/tracker.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/save/launch_state.h"
#include "ckptd/save/memory_check.h"
#include "ckptd/save/old_sharing.h"
#include "ckptd/save/outlook.h"
#include "ckptd/store/coding.h"
#include "ckptd/store/deposit.h"
#include "ckptd/store/local_copies.h"
#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "ckptd/streams/stdin.h"
#include "ckptd/streams/stdout.h"
#include "ckptd/tree/claims.h"
#include "ckptd/tree/helpers.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEARTBEAT_SECONDS 5.0
#define LONG_PAUSE (10 * SECOND)

struct worker {
    pthread_t thread;
    bool running;
    _Atomic bool finished;
    int error;
    struct image_sink *sink;
};

/* One generation. It lasts until the daemon has ended it, and every worker has been joined. */
static struct attempt {
    bool active;
    bool ended;

    uint32_t number;
    uint32_t generation;
    bool moves, leaves; /* it is a move, and this node is the old one */
    uint32_t plan;      /* the number of that */
    uint32_t running, stored;
    uint32_t uncaptured; /* of the processes that are attached */

    _Atomic uint32_t written;
    bool is_prepared, is_paused, stops, lacks_parity, is_flushing_first;
    int64_t cpu_at_start, paused_at, pause;
    struct node_files files;
    struct worker *workers; /* one for each sink */
    uint32_t *own_sinks;    /* of those, by number, plus 1; or 0 */
    struct deposit deposit;
    char *launch_state;
    size_t launch_state_length;
    struct manifest_part launch_part;
} attempt;

/* The daemon's next PREPARE, if it came before this attempt was cleared away. */
static struct order {
    uint32_t attempt; /* or 0 */
    bool stops, moves;
} next;
static bool has_given_up;
static bool asked; /* for `belay run`, and not answered yet */
static bool wants_stop, asked_to_stop;
static ev_async worker_finished;
static ev_timer heartbeat;

static void answer_daemon(enum control_type type, int error, const char *text)
{
    struct control_message message;
    control_init(&message, type);
    message.attempt = attempt.number;
    message.checkpoint.generation = attempt.generation;
    message.checkpoint.is_paused = attempt.is_paused;
    message.checkpoint.stays = attempt.moves && !attempt.leaves;
    control_set_error(&message, error, text);
    tell_daemon(&message);
}

static int64_t cpu_time(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return timespec_to_ns(time);
}

static void begin(struct order order)
{
    attempt = (struct attempt){.active = true,
                               .number = job.attempt = order.attempt,
                               .moves = order.moves,
                               .leaves = order.moves && move_plan.number != 0 &&
                                         move_plan.terms.node == job.layout->self,
                               .plan = move_plan.number,
                               .stops = order.stops,
                               .cpu_at_start = cpu_time()};
    attempt.deposit =
        (struct deposit){local_copies_directory(), job.directory, .base = &job.base,
                         job.first_rank,           job.end_rank,  .on_prologues = job_files_save};
    if (attempt.leaves) {
        attempt.deposit.directory = job.directory;
        attempt.deposit.base = NULL;
        attempt.deposit.take_memory = departure_take_memory;
    }
    deposit_init(&attempt.deposit);
    ev_timer_again(EV_DEFAULT, &heartbeat);
    tell_run(CHANNEL_PREPARE, (int)attempt.number, NULL, 0);
}

static void clear_away_if_over(void)
{
    if (attempt.active && attempt.ended) {
        coding_end(attempt.number);
        departure_break();
        job_files_thaw();
        helpers_release();
        helpers_forget_spawned();
    }
    if (!attempt.active || !attempt.ended || !tracker_end() || attempt.running > 0)
        return;
    tracker_tidy();
    departure_free();
    job_files_end_attempt();
    if ((job.run_is_gone || store_bucket_of(job.directory)) && attempt.generation != 0)
        store_discard(job.directory, attempt.generation);
    if (attempt.generation != job.description.generation &&
        attempt.written < max_u64(attempt.deposit.sink_count, 1))
        local_copies_discard(attempt.generation);
    tell_run(CHANNEL_ENDED, (int)attempt.number, NULL, 0);
    deposit_free(&attempt.deposit);
    free(attempt.deposit.sinks);
    free(attempt.workers);
    free(attempt.own_sinks);
    free(attempt.launch_state);
    attempt = (struct attempt){0};
    ev_timer_stop(EV_DEFAULT, &heartbeat);
    if (next.attempt != 0)
        begin(next);
    next.attempt = 0;
}

static bool saves_launch_state(void)
{
    return job.first_rank == 0 || attempt.leaves;
}

static int secure(struct reason *why)
{
    struct node_files *files = &attempt.files;
    *files = (struct node_files){attempt.generation, .count = (uint32_t)attempt.deposit.part_count};
    memcpy(files->parts, attempt.deposit.parts, sizeof(attempt.deposit.parts));
    if (saves_launch_state())
        files->parts[files->count++] = attempt.launch_part;
    int error = job_files_secure(why);
    if (error == 0 && attempt.leaves)
        error = departure_finish(files, why);
    else if (error == 0 && store_bucket_of(job.directory))
        error = cache_upload(job.directory, files->generation, files->parts, files->count, &job.bytes_stored,
                             why);
    else if (error == 0)
        error = local_copies_secure(files, attempt.stops, why);
    attempt.lacks_parity = error > 0;
    return error < 0 ? error : 0;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct image_sink *sink = worker->sink;
    struct iovec state = {attempt.launch_state, attempt.launch_state_length};
    worker->error = deposit_store(&attempt.deposit, sink);
    if (worker->error == 0 && saves_launch_state() && sink == attempt.deposit.sinks)
        worker->error = part_write(attempt.deposit.directory, attempt.generation, STORE_LAUNCH_PART, &state,
                                   1, &attempt.launch_part, &sink->why);
    if (worker->error == 0 && ++attempt.written == attempt.deposit.sink_count)
        worker->error = secure(&sink->why);
    worker->finished = true;
    ev_async_send(EV_DEFAULT, &worker_finished);
    return NULL;
}

static void *flush_first(void *argument)
{
    struct worker *worker = argument;
    worker->error = local_copies_flush_now(&attempt.files, &worker->sink->why);
    worker->finished = true;
    ev_async_send(EV_DEFAULT, &worker_finished);
    return NULL;
}

/* It takes the pipe. */
static void start_worker(uint32_t index, int pipe)
{
    struct worker *worker = &attempt.workers[index];
    worker->sink = &attempt.deposit.sinks[index];
    worker->sink->pipe = pipe;
    worker->finished = false;
    if (pthread_create(&worker->thread, NULL, attempt.is_flushing_first ? flush_first : work, worker) != 0) {
        close_fd(&pipe);
        answer_daemon(CONTROL_COMMITTED, -EAGAIN, "belay-ckptd cannot start a thread to store an image");
        return;
    }
    worker->running = true;
    attempt.running++;
}

static void lay_out_sinks(void)
{
    struct deposit *deposit = &attempt.deposit;
    uint32_t ranks = job.end_rank - job.first_rank, laid = 0;
    deposit->trees = helpers_trees();
    for (const struct saved_tree *tree = deposit->trees; tree < deposit->trees + ranks; tree++)
        for (uint32_t i = 0; i < tree->header.count; i++)
            deposit->sink_count += tree->members[i].kind != MEMBER_ZOMBIE;
    deposit->sinks = must_allocate(deposit->sink_count, sizeof(*deposit->sinks));
    attempt.workers = must_allocate(deposit->sink_count, sizeof(*attempt.workers));
    attempt.own_sinks = must_allocate(job.description.size + JOB_GUESTS_MAX, sizeof(*attempt.own_sinks));
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++) {
        const struct saved_tree *tree = &deposit->trees[rank - job.first_rank];
        for (uint32_t i = 0; i < tree->header.count; i++) {
            if (tree->members[i].kind == MEMBER_ZOMBIE)
                continue;
            deposit->sinks[laid] = (struct image_sink){
                .rank = rank, .bytes_stored = &job.bytes_stored, .put_tracked = tracker_put};
            if (tree->members[i].kind == MEMBER_HELPER) {
                start_worker(laid++, helpers_take_image(rank, i));
            } else {
                attempt.own_sinks[tree->members[i].kind == MEMBER_SPAWNED ? tree->members[i].number : rank] =
                    ++laid;
                attempt.uncaptured++;
            }
        }
    }
}

/* Now nothing on this node runs. */
static void on_helpers_captured(int error, const struct reason *obstacle)
{
    struct reason why = *obstacle;
    if (error == 0 && attempt.leaves)
        error = departure_confirm(helpers_trees(), &why);
    if (error == 0) {
        stdout_flush();
        stdout_note_cut();
        stdin_note_cut();
        if ((error = job_files_cut(attempt.number, attempt.leaves, &why)) == 0 && saves_launch_state())
            error = launch_state_save(&attempt.launch_state, &attempt.launch_state_length, &why);
        if (error == 0)
            lay_out_sinks();
    }
    answer_daemon(CONTROL_FLUSHED, error, why.text);
}

static void tell_of_ties(const struct rank_ties *ties)
{
    struct channel_tie *list = must_allocate(job.end_rank - job.first_rank + JOB_GUESTS_MAX, sizeof(*list));
    size_t count = 0;
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
        if (ties_hold(ties, rank))
            list[count++] = (struct channel_tie){rank, rank - 1};
    for (uint32_t number = job.description.size; number < job.description.size + JOB_GUESTS_MAX; number++)
        if (attempt.own_sinks[number] != 0)
            list[count++] =
                (struct channel_tie){number, attempt.deposit.sinks[attempt.own_sinks[number] - 1].rank};
    if (count > 0)
        tell_run(CHANNEL_TIES, (int)attempt.number, list, count * sizeof(*list));
    free(list);
}

static void explain_long_pause(void)
{
    static bool has_said_so;
    struct reason why;
    if (attempt.moves || !tracker_has_overflowed() || attempt.pause < LONG_PAUSE || has_said_so)
        return;
    fail(&why, 0,
         "the job has stood still for %ld s, since its memory changes faster than it can be stored; a larger "
         "--buffer shortens that",
         attempt.pause / SECOND);
    notify(why.text);
    has_said_so = true;
}

/* With the last image, all claims are in. */
static void on_image(struct control_message *message)
{
    struct reason why;
    struct rank_ties ties;
    if (--attempt.uncaptured == 0) {
        attempt.pause = clock_now() - attempt.paused_at;
        explain_long_pause();
        int error = claims_judge(attempt.deposit.trees, &ties, &why);
        if (!attempt.is_paused && !attempt.stops)
            helpers_release();
        if (error < 0) {
            answer_daemon(CONTROL_COMMITTED, error, why.text);
            return;
        }
        tell_of_ties(&ties);
    }
    start_worker(attempt.own_sinks[message->rank] - 1, message->fds[--message->fd_count]);
}

static void ask_for_commit(void)
{
    if (attempt.leaves) {
        tell_run(CHANNEL_MOVE_STEP, (int)attempt.plan, &(struct channel_move_step){.step = MOVE_SENT},
                 sizeof(struct channel_move_step));
        return;
    }
    if (attempt.is_flushing_first) {
        tell_run(CHANNEL_STORED, (int)attempt.number, NULL, 0);
        return;
    }
    struct reason why;
    int error = attempt.deposit.trees->header.flags & TREE_OF_RELEASE_2
                    ? old_sharing_refuse(&attempt.deposit, &why)
                    : 0;
    if (error < 0) {
        answer_daemon(CONTROL_COMMITTED, error, why.text);
        return;
    }
    int64_t pause = attempt.is_paused ? clock_now() - attempt.paused_at : attempt.pause;
    int64_t lost = pause + (cpu_time() - attempt.cpu_at_start) / (job.end_rank - job.first_rank);
    tell_run(CHANNEL_COST, (int)attempt.number,
             &(struct channel_cost){lost / MILLISECOND + 1, attempt.stops, attempt.lacks_parity},
             sizeof(struct channel_cost));
    tell_run(CHANNEL_STORED, (int)attempt.number, attempt.files.parts,
             attempt.files.count * sizeof(*attempt.files.parts));
}

static void on_worker_finished(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop;
    (void)watcher;
    (void)events;
    local_copies_report();
    tracker_poll();
    for (uint32_t i = 0; attempt.active && i < attempt.deposit.sink_count; i++) {
        struct worker *worker = &attempt.workers[i];
        if (!worker->running || !worker->finished)
            continue;
        pthread_join(worker->thread, NULL);
        worker->running = false;
        attempt.running--;
        if (worker->error < 0)
            answer_daemon(CONTROL_COMMITTED, worker->error, worker->sink->why.text);
        else if (++attempt.stored == attempt.deposit.sink_count && !attempt.ended)
            ask_for_commit();
    }
    clear_away_if_over();
}

static void on_heartbeat(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)timer;
    (void)events;
    /* A node that stores slowly answers for that itself. */
    bool has_others = job.layout->node_count > 1;
    if (atomic_exchange(&job.bytes_stored, 0) > 0 || (attempt.moves && !attempt.leaves) ||
        (has_others && attempt.stored > 0 && attempt.stored == attempt.deposit.sink_count))
        answer_daemon(CONTROL_STORING, 0, "");
    else if (has_others && attempt.is_prepared && job.greeting.protocol >= PROTOCOL_WITH_TRACKING)
        answer_daemon(CONTROL_WAITING, 0, "");
}

static void wake_main_thread(void)
{
    ev_async_send(EV_DEFAULT, &worker_finished);
}

int checkpoint_init(struct reason *why)
{
    ev_async_init(&worker_finished, on_worker_finished);
    ev_async_start(EV_DEFAULT, &worker_finished);
    ev_timer_init(&heartbeat, on_heartbeat, 0, HEARTBEAT_SECONDS);
    tracker_init(wake_main_thread);
    const char *tracking = getenv("BELAY_WRITE_TRACKING");
    job.tracking = !tracking || strcasecmp(tracking, "on") == 0 ? TRACKING_ON
                   : strcasecmp(tracking, "off") == 0           ? TRACKING_OFF
                                                                : TRACKING_CHECKED;
    if (job.tracking == TRACKING_CHECKED && strcasecmp(tracking, "check") != 0)
        return fail(why, -EINVAL, "BELAY_WRITE_TRACKING is \"%s\"; it must be on, off or check", tracking);
    return local_copies_open(wake_main_thread, why);
}

static void halt(void)
{
    ranks_end(SIGKILL, EXIT_STOPPED, SCOPE_JOB, "the job was stopped");
}

static void on_ended(const struct control_message *message)
{
    if (message->attempt == next.attempt)
        next.attempt = 0;
    if (message->job.flags & JOB_MOVES) {
        struct channel_move_failure answer = {.error = message->error};
        copy_text(answer.why.text, sizeof(answer.why.text), message->text);
        if (job.layout->self == 0 && move_plan.number != 0 &&
            (!attempt.moves || attempt.plan == move_plan.number))
            tell_run(CHANNEL_MOVE_FAILED, (int)move_plan.number, &answer, sizeof(answer));
    } else {
        if (message->error < 0 && !ranks_are_ending())
            notify_of_job("%s", message->text);
        outlook_set_failure(message->error < 0 ? message->text : "");
    }
    if (message->attempt == attempt.number)
        attempt.ended = true;
    if (message->error == 0 && message->job.flags & JOB_STOP)
        halt();
    clear_away_if_over();
}

static void pause_if_memory_is_tight(void)
{
    static bool has_said_so;
    struct reason why;
    attempt.is_paused = !attempt.moves && !memory_suffices_for_snapshots(&why);
    if (attempt.is_paused && !has_said_so) {
        fail(&why, 0, "%s, so the job pauses until a checkpoint is stored", why.text);
        notify(why.text);
        has_said_so = true;
    }
}

/* One question at a time, as the daemon demands. */
static void ask_daemon(void)
{
    struct control_message message;
    control_init(&message, CONTROL_CHECKPOINT);
    message.job.flags = wants_stop ? JOB_STOP : 0;
    if (asked || job.daemon < 0 || (attempt.active && !wants_stop) || ranks_are_ending())
        return;
    tell_daemon(&message);
    asked = true;
    asked_to_stop = wants_stop;
}

void checkpoint_ask_again(void)
{
    if (wants_stop)
        ask_daemon();
}

static void on_outcome(const struct control_message *message)
{
    wants_stop &= !asked_to_stop;
    if (asked_to_stop && message->error < 0)
        tell_run(CHANNEL_NOT_STOPPED, 0, NULL, 0);
    asked = asked_to_stop = false;
    checkpoint_ask_again();
}

static int check_plan(struct reason *why)
{
    return move_plan.number != 0 && move_plan.number == attempt.plan
               ? 0
               : fail(why, -ECANCELED, "the move was given up");
}

static void stay(void)
{
    static struct carried_ledger ledger;
    struct reason why = {""};
    daemon_link_read_ledger(&ledger);
    int error = check_plan(&why);
    error = error < 0 ? error : daemon_link_take_up(&ledger, &why);
    answer_daemon(CONTROL_FLUSHED, error, why.text);
}

void checkpoint_on_daemon(struct control_message *message)
{
    bool is_current = attempt.active && !attempt.ended && message->attempt == attempt.number;
    struct order order = {message->attempt, message->checkpoint.is_paused, message->checkpoint.moves};
    if (message->type == CONTROL_PREPARE && attempt.active) {
        next = order;
    } else if (message->type == CONTROL_PREPARE && !has_given_up) {
        begin(order);
    } else if (message->type == CONTROL_FLUSH && is_current && attempt.moves && !attempt.leaves) {
        stay();
    } else if (message->type == CONTROL_STAND_STILL && is_current) {
        tracker_on_count(message->rank);
    } else if (message->type == CONTROL_SPAWNED && is_current) {
        helpers_note_spawned(message->process.pid, message->rank);
    } else if (message->type == CONTROL_FLUSH && is_current) {
        attempt.stops = message->checkpoint.is_paused;
        attempt.paused_at = clock_now();
        pause_if_memory_is_tight();
        tracker_note_paused(attempt.is_paused || attempt.stops);
        helpers_capture(attempt.is_paused || attempt.stops, on_helpers_captured);
    } else if (message->type == CONTROL_IMAGE && is_current && attempt.own_sinks &&
               attempt.own_sinks[message->rank] != 0) {
        on_image(message);
    } else if (message->type == CONTROL_ENDED) {
        on_ended(message);
    } else if (message->type == CONTROL_OUTCOME) {
        on_outcome(message);
    }
}

static void on_prepared(int error, const struct reason *why)
{
    attempt.is_prepared = true;
    answer_daemon(CONTROL_PREPARED, error, why->text);
}

/* Release 0.2 does not know the order. */
static bool ranks_can_stand_still(void)
{
    bool can = job.greeting.protocol >= PROTOCOL_WITH_TRACKING;
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
        can &= board_desk(rank)->facts.attached != 0;
    return can;
}

static void prepare_move(void)
{
    struct reason why = {""};
    int error = check_plan(&why);
    if (error == 0 && !ranks_can_stand_still())
        error =
            fail(&why, -ENOTSUP, "its ranks run the library of Belay 0.2, which cannot take part in a move");
    if (error < 0 || !attempt.leaves) {
        on_prepared(error, &why);
        return;
    }
    departure_begin();
    tracker_begin(&attempt.deposit, !move_plan.terms.copies_ahead, departure_send, on_prepared);
}

void checkpoint_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_HALTED) {
        halt();
        return;
    }
    if (frame->type == CHANNEL_CHECKPOINT) {
        wants_stop |= frame->value;
        ask_daemon();
        return;
    }
    if (frame->type == CHANNEL_MANIFEST && frame->length > sizeof(struct undo_position))
        cache_note_commit(job.directory, frame->body + sizeof(struct undo_position),
                          frame->length - sizeof(struct undo_position),
                          *(const struct undo_position *)frame->body);
    if (frame->type == CHANNEL_DUE && frame->length == sizeof(int64_t))
        outlook_set_due(*(const int64_t *)frame->body);
    if (frame->type == CHANNEL_FLUSH_FIRST && attempt.active && !attempt.ended &&
        (uint32_t)frame->value == attempt.number) {
        attempt.is_flushing_first = true;
        attempt.stored--;
        start_worker(0, -1);
    }
    const struct channel_answer *answer = (const void *)frame->body;
    if (frame->type == CHANNEL_MANIFEST || !attempt.active || (uint32_t)frame->value != attempt.number ||
        frame->length != sizeof(*answer))
        return;
    if (frame->type == CHANNEL_PREPARED && answer->result > 0) {
        attempt.deposit.generation = attempt.generation = (uint32_t)answer->result;
        job_keep_lock(answer->lock_token);
        if (!attempt.ended && attempt.moves)
            prepare_move();
        else if (!attempt.ended)
            tracker_begin(&attempt.deposit, attempt.stops || !ranks_can_stand_still(), NULL, on_prepared);
        return;
    }
    if (frame->type == CHANNEL_COMMITTED && answer->result == 0) {
        job.description.generation = attempt.generation; /* for a new daemon */
        local_copies_flush(&attempt.files, true);
        job.committed_attempt = attempt.number;
        stdout_note_commit();
        stdin_note_commit();
    }
    answer_daemon(frame->type == CHANNEL_PREPARED ? CONTROL_PREPARED : CONTROL_COMMITTED,
                  answer->result < 0 ? answer->result : 0, answer->why.text);
}

static void end_attempts(void)
{
    next.attempt = 0;
    attempt.ended = true;
    clear_away_if_over();
}

void checkpoint_end_move(void)
{
    asked = false;
    end_attempts();
}

void checkpoint_forget_daemon(void)
{
    if (attempt.active && !attempt.ended && !attempt.moves && !ranks_are_ending() &&
        job.description.generation != attempt.generation)
        notify_of_job(
            "a checkpoint of job \"%s\" was abandoned: belayd was restarted. The job is still running.",
            job.description.name);
    asked = false;
    end_attempts();
}

void checkpoint_give_up(void)
{
    has_given_up = true;
    end_attempts();
}

bool checkpoint_is_busy(void)
{
    return attempt.active || (local_copies_are_flushing() && !has_given_up);
}
