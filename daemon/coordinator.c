#include "daemon/coordinator.h"

#include "proto/base/clock.h"

#include <errno.h>
#include <stdlib.h>

/* Less than the phase's deadline, so that a rank that cannot stop has time to say why. */
#define STOP_BUDGET_MS 10000

static const struct {
    int seconds;
    enum control_type order;  /* to each rank */
    enum control_type answer; /* from each rank */
    enum control_type host_order;
    enum control_type host_answer;
    const char *rank_task;
    const char *host_task;
} phases[] = {
    [CHECKPOINT_WAITING] = {.seconds = 60, .rank_task = "get through MPI_Init or belay_open()"},
    [CHECKPOINT_PREPARING] = {.seconds = 60,
                              .host_order = CONTROL_PREPARE,
                              .host_answer = CONTROL_PREPARED,
                              .host_task = "prepare the directory"},
    [CHECKPOINT_STOPPING] = {.seconds = 15,
                             .order = CONTROL_STOP,
                             .answer = CONTROL_STOPPED,
                             .rank_task = "stop"},
    [CHECKPOINT_DRAINING] = {60, CONTROL_DRAIN, CONTROL_DRAINED, CONTROL_FLUSH, CONTROL_FLUSHED,
                             "drain its queues", "flush the job's output"},
    [CHECKPOINT_CAPTURING] = {.seconds = 300,
                              .order = CONTROL_CAPTURE,
                              .answer = CONTROL_CAPTURED,
                              .rank_task = "take its snapshot"},
    /* Each sign of progress starts this one again. */
    [CHECKPOINT_COMMITTING] = {.seconds = 600,
                               .host_answer = CONTROL_COMMITTED,
                               .host_task = "store anything"},
    [CHECKPOINT_HALTED] = {0},
};

int coordinator_init(struct coordinator *coordinator, uint32_t size,
                     const struct coordinator_actions *actions, void *context)
{
    *coordinator = (struct coordinator){.actions = actions, .context = context, .size = size};
    coordinator->ranks = calloc(size, sizeof(*coordinator->ranks));
    return coordinator->ranks ? 0 : -ENOMEM;
}

void coordinator_destroy(struct coordinator *coordinator)
{
    free(coordinator->ranks);
}

static void tell_ranks(struct coordinator *coordinator, enum control_type type)
{
    struct control_message message;
    control_init(&message, type);
    message.attempt = coordinator->attempt;
    message.checkpoint.budget_ms = STOP_BUDGET_MS;
    for (uint32_t rank = 0; rank < coordinator->size; rank++) {
        message.checkpoint.frames = coordinator->ranks[rank].frames_sent_to;
        coordinator->actions->to_rank(coordinator->context, rank, &message);
    }
}

static void resume_ranks(struct coordinator *coordinator)
{
    if (coordinator->ranks_stopped)
        tell_ranks(coordinator, CONTROL_RESUME);
    coordinator->ranks_stopped = false;
}

static void end(struct coordinator *coordinator, int error, const char *text)
{
    coordinator->phase = error == 0 && coordinator->stop ? CHECKPOINT_HALTED : CHECKPOINT_IDLE;
    if (coordinator->phase == CHECKPOINT_IDLE)
        resume_ranks(coordinator);
    coordinator->actions->ended(coordinator->context, error, text);
}

static void abandon_over_rank(struct coordinator *coordinator, uint32_t rank, int error,
                              const char *predicate)
{
    struct reason why;
    fail(&why, error, "rank %u (pid %d) %s", rank, coordinator->ranks[rank].pid, predicate);
    end(coordinator, error, why.text);
}

static void enter(struct coordinator *coordinator, enum checkpoint_phase phase, int64_t now)
{
    coordinator->phase = phase;
    coordinator->deadline = now + phases[phase].seconds * SECOND;
    coordinator->awaits_host = phases[phase].host_answer != 0;
    coordinator->unanswered = 0;
    for (uint32_t i = 0; i < coordinator->size; i++) {
        struct coordinator_rank *rank = &coordinator->ranks[i];
        rank->answered =
            phase == CHECKPOINT_WAITING ? rank->phase == RANK_RUNNING : phases[phase].answer == 0;
        coordinator->unanswered += !rank->answered;
        if (phase == CHECKPOINT_STOPPING)
            rank->frames_sent_to = 0;
    }
    coordinator->ranks_stopped |= phase == CHECKPOINT_STOPPING;
    if (phases[phase].order)
        tell_ranks(coordinator, phases[phase].order);
    if (phases[phase].host_order) {
        struct control_message message;
        control_init(&message, phases[phase].host_order);
        message.attempt = coordinator->attempt;
        coordinator->actions->to_host(coordinator->context, &message);
    }
    if (phase == CHECKPOINT_COMMITTING && !coordinator->stop)
        resume_ranks(coordinator);
}

static void advance_if_all_answered(struct coordinator *coordinator, int64_t now)
{
    if (coordinator->unanswered > 0 || coordinator->awaits_host)
        return;
    if (coordinator->phase == CHECKPOINT_COMMITTING)
        end(coordinator, 0, "");
    else
        enter(coordinator, coordinator->phase + 1, now);
}

static void note_answer(struct coordinator *coordinator, uint32_t rank, int64_t now)
{
    coordinator->ranks[rank].answered = true;
    coordinator->unanswered--;
    advance_if_all_answered(coordinator, now);
}

/* Returns whether it abandoned the checkpoint. */
static bool abandon_if_leaving(struct coordinator *coordinator, uint32_t rank)
{
    enum rank_phase phase = coordinator->ranks[rank].phase;
    if (phase > RANK_RUNNING)
        abandon_over_rank(coordinator, rank, -ESHUTDOWN,
                          phase == RANK_GONE ? "has ended" : "is in MPI_Finalize");
    return phase > RANK_RUNNING;
}

bool coordinator_accepts(const struct coordinator *coordinator, uint32_t rank)
{
    return coordinator->phase < CHECKPOINT_STOPPING ||
           (coordinator->phase == CHECKPOINT_STOPPING && rank != COORDINATOR_ANY_RANK &&
            !coordinator->ranks[rank].answered);
}

void coordinator_request(struct coordinator *coordinator, bool stop, int64_t now)
{
    if (coordinator->phase != CHECKPOINT_IDLE) {
        coordinator->stop |= stop;
        return;
    }
    coordinator->stop = stop;
    coordinator->attempt++;
    coordinator->generation = 0;
    enter(coordinator, CHECKPOINT_WAITING, now);
    for (uint32_t rank = 0; rank < coordinator->size; rank++)
        if (abandon_if_leaving(coordinator, rank))
            return;
    advance_if_all_answered(coordinator, now);
}

void coordinator_set_rank_phase(struct coordinator *coordinator, uint32_t rank, enum rank_phase phase,
                                int64_t now)
{
    if (phase <= coordinator->ranks[rank].phase)
        return;
    coordinator->ranks[rank].phase = phase;
    /* Once it is captured, a rank is free to finish: its snapshot answers for it. */
    if (coordinator->phase == CHECKPOINT_IDLE || coordinator->phase >= CHECKPOINT_COMMITTING ||
        abandon_if_leaving(coordinator, rank))
        return;
    if (coordinator->phase == CHECKPOINT_WAITING && phase == RANK_RUNNING)
        note_answer(coordinator, rank, now);
}

static void add_bookmarks(struct coordinator *coordinator, uint32_t rank,
                          const struct control_message *message)
{
    for (uint64_t i = 0; i < message->bookmarks.count; i++) {
        const struct control_bookmark *bookmark = &message->bookmarks.entries[i];
        if (bookmark->rank >= coordinator->size) {
            abandon_over_rank(coordinator, rank, -EBADMSG,
                              "reports frames sent to a rank that does not exist");
            return;
        }
        coordinator->ranks[bookmark->rank].frames_sent_to += bookmark->frames;
    }
}

void coordinator_on_rank(struct coordinator *coordinator, uint32_t rank,
                         const struct control_message *message, int64_t now)
{
    if (message->attempt != coordinator->attempt || coordinator->ranks[rank].answered)
        return;
    if (message->type == CONTROL_BOOKMARKS && coordinator->phase == CHECKPOINT_STOPPING)
        add_bookmarks(coordinator, rank, message);
    if (message->type != phases[coordinator->phase].answer)
        return;
    if (message->error < 0) {
        abandon_over_rank(coordinator, rank, message->error, message->text);
        return;
    }
    if (message->type == CONTROL_CAPTURED) {
        struct control_message image;
        control_init(&image, CONTROL_IMAGE);
        image.attempt = coordinator->attempt;
        image.rank = rank;
        control_add_fd(&image, message->fds[0]);
        coordinator->actions->to_host(coordinator->context, &image);
    }
    note_answer(coordinator, rank, now);
}

void coordinator_on_host(struct coordinator *coordinator, const struct control_message *message, int64_t now)
{
    if (message->attempt != coordinator->attempt || !coordinator_has_deadline(coordinator))
        return;
    if (message->error < 0) { /* storing an early image can fail while others are still being captured */
        end(coordinator, message->error, message->text);
    } else if (message->type == CONTROL_STORING && coordinator->phase == CHECKPOINT_COMMITTING) {
        coordinator->deadline = now + phases[CHECKPOINT_COMMITTING].seconds * SECOND;
    } else if (coordinator->awaits_host && message->type == phases[coordinator->phase].host_answer) {
        if (message->type == CONTROL_PREPARED)
            coordinator->generation = message->checkpoint.generation;
        coordinator->awaits_host = false;
        advance_if_all_answered(coordinator, now);
    }
}

bool coordinator_has_deadline(const struct coordinator *coordinator)
{
    return coordinator->phase != CHECKPOINT_IDLE && coordinator->phase != CHECKPOINT_HALTED;
}

void coordinator_on_time(struct coordinator *coordinator, int64_t now)
{
    if (!coordinator_has_deadline(coordinator) || now < coordinator->deadline)
        return;
    uint32_t rank = 0;
    while (rank < coordinator->size && coordinator->ranks[rank].answered)
        rank++;
    bool over_rank = rank < coordinator->size;
    struct reason why;
    fail(&why, 0, "%sdid not %s within %d s", over_rank ? "" : "belay-ckptd ",
         over_rank ? phases[coordinator->phase].rank_task : phases[coordinator->phase].host_task,
         phases[coordinator->phase].seconds);
    if (over_rank)
        abandon_over_rank(coordinator, rank, -ETIMEDOUT, why.text);
    else
        end(coordinator, -ETIMEDOUT, why.text);
}
