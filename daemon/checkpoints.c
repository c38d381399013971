#include "daemon/checkpoints.h"

#include "daemon/ledger.h"
#include "daemon/log.h"
#include "daemon/network.h"
#include "proto/base/clock.h"

#include <errno.h>
#include <stdio.h>

/* No attempt's number is ever used again, so it is in the ledger before anyone hears of it. */
static struct job *with_attempt_noted(struct job *job)
{
    if (job->attempt_in_ledger != job->coordinator.attempt) {
        job->checkpoint_began = clock_now();
        ledger_write_head(job);
    }
    return job;
}

static void to_rank(void *job, uint32_t rank, const struct control_message *message)
{
    client_send(job_rank(with_attempt_noted(job), rank)->events, message);
}

static void to_host(void *job, const struct control_message *message)
{
    client_send(with_attempt_noted(job)->host, message);
}

static void to_node(void *job, uint32_t node, const struct note *note)
{
    network_tell_node(with_attempt_noted(job), node, note);
}

static void describe_outcome(const struct job *job, int error, const char *cause, bool goes_on,
                             struct control_message *outcome)
{
    control_init(outcome, CONTROL_OUTCOME);
    outcome->attempt = job->coordinator.attempt;
    outcome->job = job->description;
    outcome->job.flags = job->coordinator.phase == CHECKPOINT_HALTED ? JOB_STOP : 0;
    outcome->error = error;
    if (error == 0)
        return;
    char number[16] = "", intact[64] = "it has no checkpoint yet";
    if (job->coordinator.generation != 0)
        snprintf(number, sizeof(number), " %u", job->coordinator.generation);
    if (job->description.generation != 0)
        snprintf(intact, sizeof(intact), "checkpoint %u is intact", job->description.generation);
    snprintf(outcome->text, sizeof(outcome->text), "checkpoint%s of job \"%s\" abandoned: %s%s%s.", number,
             job->description.name, cause, goes_on ? ". The job is still running; " : "; ", intact);
}

static void answer_all(struct list *waiting, const struct control_message *outcome)
{
    LIST_FOR_EACH (node, waiting) {
        struct client *client = CONTAINER_OF(node, struct client, request);
        list_detach(node);
        client_send(client, outcome);
        if (client->role == ROLE_TOOL)
            client->job = NULL;
    }
}

static void record(struct job *job, int error)
{
    struct checkpoint_history *history = &job->history;
    history->abandoned += error < 0;
    if (error == 0) {
        job->description.generation = job->coordinator.generation;
        history->committed++;
        history->committed_at = time(NULL);
        history->took_ms = (uint32_t)((clock_now() - job->checkpoint_began) / MILLISECOND);
    }
    ledger_write_head(job);
}

/* A request may have crossed the order for it, and is made again. */
static void on_move_given_up(struct job *job, int error, const char *cause)
{
    struct control_message outcome;
    control_init(&outcome, CONTROL_ENDED);
    control_set_error(&outcome, error, cause);
    outcome.attempt = job->coordinator.attempt;
    outcome.job.flags = JOB_MOVES;
    to_host(job, &outcome);
    job_tell_ranks(job, &outcome);
    for (struct list *node; (node = list_pop(&job->served));)
        list_append(&job->deferred, node);
}

static void on_ended(void *context, int error, const char *cause)
{
    struct job *job = context;
    if (job->coordinator.goal == GOAL_MOVE) {
        on_move_given_up(job, error, cause);
        return;
    }
    record(job, error);
    bool goes_on = true;
    for (uint32_t rank = 0; rank < job->description.size; rank++)
        goes_on &= rank_phase(job, rank) != RANK_GONE;
    struct control_message outcome;
    describe_outcome(job, error, cause, goes_on, &outcome);
    if (error < 0)
        log_line(LOG_NOTICE, "user %u: %s", job->description.uid, outcome.text);
    outcome.type = CONTROL_ENDED;
    to_host(job, &outcome);
    job_tell_ranks(job, &outcome);
    /* Whoever stops a job hears when it is gone, and can restart it straight away. */
    outcome.type = CONTROL_OUTCOME;
    if (job->coordinator.phase != CHECKPOINT_HALTED)
        answer_all(&job->served, &outcome);
}

static void serve(struct job *job, struct client *client)
{
    list_append(&job->served, &client->request);
    coordinator_request(&job->coordinator, client->wants_stop, clock_now());
}

/* After every call into the coordinator. */
static void follow_up(struct job *job)
{
    struct coordinator *coordinator = &job->coordinator;
    if (job->wants_move && coordinator->phase == CHECKPOINT_IDLE) {
        job->wants_move = false;
        coordinator_begin_move(coordinator, clock_now());
    }
    while (!list_is_empty(&job->deferred) && coordinator_accepts(coordinator, COORDINATOR_ANY_RANK))
        serve(job, CONTAINER_OF(list_pop(&job->deferred), struct client, request));
    ev_timer_stop(EV_DEFAULT, &job->deadline);
    if (coordinator_has_deadline(coordinator)) {
        ev_timer_set(&job->deadline, (double)(coordinator->deadline - clock_now()) / SECOND, 0);
        ev_timer_start(EV_DEFAULT, &job->deadline);
    }
}

static void on_deadline(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)events;
    struct job *job = CONTAINER_OF(timer, struct job, deadline);
    coordinator_on_time(&job->coordinator, clock_now());
    follow_up(job);
}

int checkpoints_open(struct job *job)
{
    static const struct coordinator_actions actions = {to_rank, to_host, to_node, on_ended};
    list_init(&job->served);
    list_init(&job->deferred);
    ev_init(&job->deadline, on_deadline);
    return coordinator_init(&job->coordinator, job->layout, &actions, job);
}

void checkpoints_close(struct job *job)
{
    struct control_message outcome;
    if (job_has_left(job))
        describe_outcome(job, -EREMCHG, "it has just moved off this node, so ask again", true, &outcome);
    else
        describe_outcome(job, job->coordinator.phase == CHECKPOINT_HALTED ? 0 : -ESHUTDOWN,
                         "the job has ended", false, &outcome);
    answer_all(&job->served, &outcome);
    answer_all(&job->deferred, &outcome);
    ev_timer_stop(EV_DEFAULT, &job->deadline);
}

void checkpoints_reset(struct job *job)
{
    coordinator_reset(&job->coordinator);
    follow_up(job);
}

void checkpoints_request(struct job *job, struct client *client, bool stop)
{
    if (!list_is_empty(&client->request)) {
        client_drop(client, "it asked for a checkpoint while it waited for one");
        return;
    }
    client->job = job;
    client->wants_stop = stop;
    if (coordinator_accepts(&job->coordinator,
                            client->role == ROLE_RANK ? client->rank : COORDINATOR_ANY_RANK))
        serve(job, client);
    else
        list_append(&job->deferred, &client->request);
    follow_up(job);
}

void checkpoints_on_move(struct client *host, struct control_message *message)
{
    struct job *job = host->job;
    job->wants_move = message->error == 0 && job->layout->self == 0;
    if (message->error < 0)
        coordinator_give_up_move(&job->coordinator, message->error, message->text);
    follow_up(job);
}

void checkpoints_hand_over(struct job *job, struct job *next)
{
    for (struct list *node; (node = list_pop(&job->served)) || (node = list_pop(&job->deferred));) {
        struct client *client = CONTAINER_OF(node, struct client, request);
        list_init(node);
        if (client->role == ROLE_TOOL)
            checkpoints_request(next, client, client->wants_stop);
    }
}

void checkpoints_request_if_idle(struct job *job)
{
    if (job->coordinator.phase == CHECKPOINT_IDLE)
        coordinator_request(&job->coordinator, false, clock_now());
    follow_up(job);
}

void checkpoints_lose_rank(struct job *job, uint32_t rank)
{
    coordinator_lose_rank(&job->coordinator, rank);
    follow_up(job);
}

void checkpoints_dismiss(struct job *job, uint32_t rank)
{
    coordinator_dismiss(&job->coordinator, rank, clock_now());
    follow_up(job);
}

void checkpoints_set_rank_phase(struct job *job, uint32_t rank, enum rank_phase phase)
{
    coordinator_set_rank_phase(&job->coordinator, rank, phase, clock_now());
    follow_up(job);
}

void checkpoints_on_note(struct job *job, uint32_t node, const struct note *note)
{
    coordinator_on_note(&job->coordinator, node, note, clock_now());
    /* Whoever still waits after an abort has had a request lost on the way up. */
    if (note->type == NOTE_ABORT && job->coordinator.phase == CHECKPOINT_IDLE)
        LIST_FOR_EACH (entry, &job->served)
            coordinator_request(&job->coordinator, CONTAINER_OF(entry, struct client, request)->wants_stop,
                                clock_now());
    follow_up(job);
}

void checkpoints_on_answer(struct client *client, struct control_message *message)
{
    struct job *job = client->job;
    if (client->role == ROLE_HOST)
        coordinator_on_host(&job->coordinator, message, clock_now());
    else
        coordinator_on_rank(&job->coordinator, client->rank, message, clock_now());
    follow_up(job);
}
