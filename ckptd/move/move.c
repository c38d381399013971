#include "ckptd/move/move.h"

#include "ckptd/daemon_link.h"
#include "ckptd/job.h"
#include "ckptd/move/departure.h"
#include "ckptd/pages/tracker.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/journals.h"
#include "ckptd/save/checkpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void (*stop_listening)(void), (*listen_again)(void), (*end_job)(const char *text);
static bool is_leaving, has_left;

void move_init(void (*before_switch)(void), void (*after_switch)(void), void (*on_lost)(const char *text))
{
    stop_listening = before_switch;
    listen_again = after_switch;
    end_job = on_lost;
}

void move_tell_step(uint32_t number, enum move_step step)
{
    tell_run(CHANNEL_MOVE_STEP, (int)number, &(struct channel_move_step){.step = step},
             sizeof(struct channel_move_step));
}

static void tell_failure(int error, const char *text)
{
    struct channel_move_failure answer = {error, .refuses_to_leave = is_leaving};
    is_leaving = false;
    fail(&answer.why, 0, "node %s: %s", job.layout->nodes[job.layout->self].name, text);
    tell_run(CHANNEL_MOVE_FAILED, (int)move_plan.number, &answer, sizeof(answer));
}

static void tell_root(int error)
{
    struct control_message message;
    control_init(&message, CONTROL_MOVE);
    control_set_error(&message, error, "the move was given up");
    if (job.layout->self == 0 && job.greeting.protocol >= PROTOCOL_WITH_MOVES)
        tell_daemon(&message);
}

static void forget_plan(void)
{
    daemon_link_close_standby();
    free(move_plan.layout);
    move_plan = (struct move_plan){0};
}

static int take_plan(const struct channel_frame *frame, struct reason *why)
{
    const struct channel_move *terms = (const void *)frame->body;
    size_t length;
    forget_plan();
    move_plan.number = (uint32_t)frame->value;
    move_plan.layout = (struct layout *)job_unpack_shared(&length);
    if (frame->length != sizeof(*terms) || length != layout_bytes(job.layout->node_count))
        return fail(why, -EBADMSG, "the plan of the move is malformed");
    move_plan.terms = *terms;
    move_plan.layout->self = job.layout->self;
    if (terms->node != job.layout->self)
        return daemon_link_open_standby(move_plan.layout, why);
    struct node_card card; /* a job on one node has not needed it yet */
    return job.greeting.protocol < PROTOCOL_WITH_MOVES
               ? fail(why, -EPROTO, "its belayd is too old for a move")
           : job.network == 0 ? daemon_link_describe_node(&card, why)
                              : 0;
}

void move_on_reply(const struct control_message *message)
{
    struct channel_move_step report = {.step = MOVE_LEFT};
    if (!is_leaving)
        return;
    if (message->error < 0) {
        tell_failure(message->error, message->text);
        return;
    }
    ranks_follow(SIGKILL);
    has_left = true;
    departure_report(&report);
    report.has_outrun = tracker_has_overflowed();
    tell_run(CHANNEL_MOVE_STEP, (int)move_plan.number, &report, sizeof(report));
    checkpoint_end_move();
}

static int switch_over(struct reason *why)
{
    const struct channel_move *terms = &move_plan.terms;
    int error = journals_renew(job.attempt, why);
    stop_listening();
    if (error < 0 || (error = daemon_link_take_over(why)) < 0)
        return error;
    struct code_group group = code_group_of(job.layout->self, job.layout->node_count);
    if (terms->node - group.first < group.size)
        job.group_ports[terms->node - group.first] = terms->ports;
    job.layout = move_plan.layout;
    checkpoint_end_move();
    listen_again();
    move_tell_step(move_plan.number, MOVE_SWITCHED);
    move_plan = (struct move_plan){0};
    return 0;
}

void move_on_run(const struct channel_frame *frame)
{
    struct reason why;
    struct control_message leave;
    int error;
    control_init(&leave, CONTROL_LEAVE);
    is_leaving = frame->type == CHANNEL_MOVE_LEAVE;
    if (frame->type == CHANNEL_MOVE_PLAN && (error = take_plan(frame, &why)) < 0) {
        tell_failure(error, why.text);
    } else if (frame->type == CHANNEL_MOVE_PLAN) {
        move_tell_step(move_plan.number, MOVE_PLANNED);
    } else if (frame->type == CHANNEL_MOVE_BEGIN) {
        tell_root(0);
    } else if (frame->type == CHANNEL_MOVE_LEAVE && job.daemon < 0) {
        move_forget_daemon();
    } else if (frame->type == CHANNEL_MOVE_LEAVE) {
        tell_daemon(&leave);
    } else if (frame->type == CHANNEL_MOVE_OFF) {
        tell_root(-ECANCELED);
        forget_plan();
    } else if (frame->type == CHANNEL_MOVE_SWITCH && switch_over(&why) < 0) {
        fail(&why, 0, "cannot follow the job's move: %s", why.text);
        end_job(why.text);
    }
}

void move_forget_daemon(void)
{
    if (move_plan.number != 0 && !has_left)
        tell_failure(-ECONNRESET, "belayd was restarted");
}

bool move_has_left(void)
{
    return has_left;
}

bool move_has_kept_machine(void)
{
    return has_left && move_plan.terms.keeps_machine;
}
