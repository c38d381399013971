#include "tools/belay/supervisor/migration.h"

#include "proto/base/clock.h"
#include "proto/base/list.h"
#include "tools/belay/cli.h"
#include "tools/belay/format.h"
#include "tools/belay/supervisor/call_back.h"
#include "tools/belay/supervisor/commit.h"
#include "tools/belay/supervisor/directory.h"
#include "tools/belay/supervisor/heirs.h"
#include "tools/belay/supervisor/inquiries.h"
#include "tools/belay/supervisor/parts.h"
#include "tools/belay/supervisor/pmi.h"
#include "tools/belay/supervisor/startup.h"
#include "tools/belay/supervisor/stdin.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>

#define CALL_PATIENCE_SECONDS 120
#define PARTING_SECONDS 5 /* for a visitor that is of no more use */

struct request {
    struct list link;
    struct inquiry_name name;
    char origin[NODE_NAME_MAX]; /* its host, since a move may give its place to another */
    struct reason plain_cause;  /* why it does without copying ahead; or empty */
    bool has_tried_spare;
};

static struct list requests = {&requests, &requests};
static uint32_t last_number;
static ev_prepare review;
static ev_timer watch;

static struct {
    enum {
        IDLE,
        CALLING,
        PLANNING,
        SENDING,
        LEAVING, /* from here on it cannot be given up */
        SWITCHING,
        PARTING,
    } stage;
    struct request *request; /* until it has been answered */
    struct node *node;       /* whose place is taken */
    struct layout *layout;
    uint32_t awaited;
    bool has_left, is_visitor_lost;
    struct channel_move_step departure;
    struct reason visitor_failure;
    uint32_t ticks; /* of the watch, in this stage */
} move;

static void answer(struct request *request, int error, const char *text)
{
    char *body;
    size_t length;
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    reply.error = error;
    reply.rank = 1;
    copy_text(reply.text, sizeof(reply.text), text);
    FILE *findings = or_exit(open_memstream(&body, &length));
    fwrite(&request->name, sizeof(request->name), 1, findings);
    finding_write(findings, &reply);
    or_exit(fclose(findings) == 0 ? body : NULL);
    if (request->name.origin == NO_NODE)
        inquiry_deliver(body, length);
    for (struct node *node = nodes.called; node <= nodes_visitor() && request->name.origin != NO_NODE; node++)
        if (strcmp(node->host.name, request->origin) == 0)
            node_send(node, CHANNEL_FINDINGS, 0, body, length);
    free(body);
    free(request);
}

static void refuse(struct request *request, int error, const char *cause)
{
    struct reason why;
    fail(&why, 0, "job \"%s\" was not moved: %s%s", start.launch->manifest.job.name, cause,
         start.is_running && !start.is_ending && !start.is_closed ? ". It runs on where it was." : "");
    if (request == move.request)
        complain(0, "%s", why.text);
    answer(request, error, why.text);
}

static void enter(int stage, uint32_t awaited)
{
    move.stage = stage;
    move.awaited = awaited;
    move.ticks = 0;
}

static void part(void)
{
    move.request = NULL;
    stdin_expect_move(false);
    node_send(nodes_visitor(), CHANNEL_CLOSE, 0, NULL, 0);
    enter(PARTING, 0);
}

/* A spare that cannot take the job goes to the end of the list, and the next has one try. */
static bool try_next_spare(struct request *request)
{
    struct hosts *spares = &start.launch->spares;
    if (move.stage > PLANNING || request->name.hosts.to[0] != '\0' || spares->count < 2 ||
        request->has_tried_spare)
        return false;
    struct host failed = spares->list[0];
    memmove(spares->list, spares->list + 1, (spares->count - 1) * sizeof(failed));
    spares->list[spares->count - 1] = failed;
    return request->has_tried_spare = true;
}

static void give_up(int error, const char *cause)
{
    struct request *request = move.request;
    if (!request || move.has_left)
        return;
    nodes_send(CHANNEL_MOVE_OFF, 0, NULL, 0);
    bool is_plain = error == -ERESTART && request->plain_cause.text[0] == '\0';
    if (is_plain)
        fail(&request->plain_cause, 0, "%s", cause);
    else if (error == -EHOSTDOWN && try_next_spare(request))
        complain(0, "%s; trying the next spare", cause);
    else
        refuse(request, error, cause), request = NULL;
    if (request)
        list_append(requests.next, &request->link);
    part();
}

static void lose_visitor(const char *text)
{
    struct reason why;
    fail(&why, 0, "node %s: %s", nodes_visitor()->host.name,
         move.visitor_failure.text[0] ? move.visitor_failure.text : text);
    if (move.stage == LEAVING && !move.is_visitor_lost)
        move.visitor_failure = why;
    move.is_visitor_lost = true;
    if (move.stage < LEAVING)
        give_up(-EHOSTDOWN, why.text);
}

/* Steps */

static struct node *find_node(const char *name)
{
    for (int may_be_short = 0; may_be_short < 2; may_be_short++)
        for (uint32_t i = 0; i < nodes.count; i++)
            if (host_names_match(nodes.placed[i]->host.name, name, may_be_short))
                return nodes.placed[i];
    return NULL;
}

static int choose_hosts(const struct request *request, struct host *target, struct reason *why)
{
    const struct launch *launch = start.launch;
    const struct inquiry_hosts *names = &request->name.hosts;
    const char *from = request->name.kind == INQUIRY_EVACUATE ? request->origin : names->from;
    struct hosts given = {0};
    if (launch->hosts.count == 0)
        return fail(why, -ENOTSUP, "it was started with no --hosts, so its ranks stay with its `belay run`");
    if (!(move.node = find_node(from)))
        return fail(why, -ENXIO, "it has no ranks on %s", from[0] ? from : "this node");
    if (names->to[0] == '\0' && launch->spares.count == 0)
        return fail(why, -ENODEV, "it has no --spare host left");
    int error = names->to[0] == '\0' ? 0 : hosts_add_list(&given, names->to, why);
    if (error == 0)
        *target = given.count > 0 ? given.list[0] : launch->spares.list[0];
    free(given.list);
    for (size_t i = 0; error == 0 && i < nodes.called_count; i++)
        if (host_names_match(nodes.called[i].host.name, target->name, false))
            error = fail(why, -EEXIST, "%s is one of its hosts already", target->name);
    return error;
}

static void call_next(void)
{
    struct request *request = (struct request *)list_pop(&requests);
    struct host target;
    struct reason why;
    free(move.layout);
    move = (__typeof__(move)){.stage = IDLE};
    int error = choose_hosts(request, &target, &why);
    if (error == 0 && start.launch->lock < 0)
        error = directory_claim(start.launch, &why);
    if (error < 0) {
        refuse(request, error, why.text);
        return;
    }
    move.request = request;
    last_number++;
    enter(CALLING, 0);
    ev_now_update(main_loop);
    ev_timer_again(main_loop, &watch);
    nodes_call_visitor(start.launch, &target);
    if (call_back_await_visitor(start.launch, &why) < 0)
        lose_visitor(why.text);
}

static int check_network(const struct layout *layout, const struct node_card *card, struct reason *why)
{
    enum driver_kind driver = driver_kind_of(layout->driver);
    for (uint32_t i = 0; i < nodes.count; i++)
        if (nodes.layout->nodes[i].card.id == card->id)
            return fail(why, -EEXIST, "it is the same node as %s", nodes.layout->nodes[i].name);
    if (nodes.count > 1 && card_ports(card, driver) == 0)
        return fail(why, -ENODEV, "the job uses %s, and it has no such port", driver_kind_name(driver));
    if (!layout->has_key && card->key != nodes.layout->nodes[0].card.key)
        return fail(why, -EACCES, "its daemon lacks the key that the job's have");
    return startup_check_versions(layout, why);
}

static void on_hello(struct node *visitor)
{
    struct reason why;
    size_t length = layout_bytes(nodes.count);
    move.layout = memcpy(or_exit(malloc(length)), nodes.layout, length);
    struct layout_node *place = &move.layout->nodes[visitor->index = move.node->index];
    place->card = visitor->hello.card;
    copy_text(place->name, sizeof(place->name), visitor->host.name);
    if (getrandom(&move.layout->start, sizeof(move.layout->start), 0) < 0)
        lose_visitor(errno_text(errno));
    else if (check_network(move.layout, &place->card, &why) < 0)
        lose_visitor(why.text);
    else
        startup_send_job_to_visitor(move.layout);
}

static void plan(const struct node *visitor)
{
    struct channel_move terms = {move.node->index, move.request->plain_cause.text[0] == '\0',
                                 visitor->hello.machine == move.node->hello.machine, .ports = visitor->ports};
    lines_share(move.layout, layout_bytes(nodes.count));
    for (uint32_t i = 0; i < nodes.count; i++)
        node_send(nodes.placed[i], CHANNEL_MOVE_PLAN, (int)last_number, &terms, sizeof(terms));
    enter(PLANNING, nodes.count + 1);
}

static void switch_over(void)
{
    struct launch *launch = start.launch;
    struct host *host = host_of(move.node), *target = &nodes_visitor()->host;
    move.has_left = true;
    if (move.is_visitor_lost || start.is_ending) {
        fail(&move.visitor_failure, 0, "%s, just as it took over from %s", move.visitor_failure.text,
             host->name);
        if (!start.is_ending)
            supervisor_fail(EXIT_FAILURE, FAILURE_ACCIDENT, move.visitor_failure.text);
        refuse(move.request, -EHOSTDOWN, move.is_visitor_lost ? move.visitor_failure.text : "it is ending");
        part();
        return;
    }
    hosts_filter(&launch->spares, &(struct hosts){target, 1}, false);
    *target = (struct host){.slots = host->slots, .has_slots = host->has_slots, .port = target->port};
    copy_text(target->name, sizeof(target->name), move.layout->nodes[move.node->index].name);
    *host = *target;
    struct reason why;
    if (heirs_update_will(launch, WILL_RUNNING, &why) < 0)
        complain(0, "%s", why.text);
    nodes_swap_visitor(move.node);
    memcpy(nodes.layout, move.layout, layout_bytes(nodes.count));
    if (move.node->index == 0)
        stdin_on_move();
    parts_send(launch, move.node);
    pmi_welcome(move.node);
    for (uint32_t i = 0; i < nodes.count; i++)
        if (nodes.placed[i] == move.node)
            startup_let_go(move.node);
        else
            node_send(nodes.placed[i], CHANNEL_MOVE_SWITCH, 0, NULL, 0);
    enter(SWITCHING, nodes.count);
}

/* What of the job is still on the host that it has left, or NULL. */
static const char *left_behind(void)
{
    const struct node *old = nodes_visitor();
    return !move.has_left                     ? NULL
           : host_is_this_machine(&old->host) ? "Its `belay run`"
           : lines.list[old->line].relay_host ? "One of its relays"
                                              : NULL;
}

static void report(void)
{
    const struct layout_node *place = &nodes.layout->nodes[move.node->index];
    const struct channel_move_step *sent = &move.departure;
    const char *cause = move.request->plain_cause.text[0] ? move.request->plain_cause.text
                        : !sent->is_tracked               ? "its writes to memory cannot be tracked there"
                        : sent->has_outrun                ? "its memory changes faster than it can be sent"
                                                          : "";
    struct reason text;
    char ahead[16], stopped[16];
    fail(&text, 0,
         "job \"%s\" has moved %u rank%s from %s to %s: %s were sent while it ran, and %s while it stood "
         "still%s%s",
         start.launch->manifest.job.name, place->rank_count, place->rank_count == 1 ? "" : "s",
         nodes_visitor()->host.name, place->name, format_bytes(sent->bytes_ahead, ahead),
         format_bytes(sent->bytes_stopped, stopped), cause[0] ? ". It was stopped and copied, because " : "",
         cause);
    if (left_behind())
        fail(&text, 0, "%s. %s is still on %s, so it is being saved too", text.text, left_behind(),
             nodes_visitor()->host.name);
    complain(0, "%s", text.text);
    answer(move.request, 0, text.text);
    part();
}

static void on_step(const struct channel_frame *frame)
{
    static const int stages[] = {[MOVE_PLANNED] = PLANNING,
                                 [MOVE_SENT] = SENDING,
                                 [MOVE_ARRIVED] = SENDING,
                                 [MOVE_LEFT] = LEAVING,
                                 [MOVE_SWITCHED] = SWITCHING};
    const struct channel_move_step *step = (const void *)frame->body;
    if (frame->length != sizeof(*step) || step->step >= ARRAY_LENGTH(stages) ||
        stages[step->step] != (int)move.stage || --move.awaited > 0)
        return;
    if (move.stage == PLANNING) {
        stdin_expect_move(move.node->index == 0);
        node_send(nodes.placed[0], CHANNEL_MOVE_BEGIN, 0, NULL, 0);
        enter(SENDING, 2);
    } else if (move.stage == SENDING) {
        node_send(move.node, CHANNEL_MOVE_LEAVE, 0, NULL, 0);
        enter(LEAVING, 1);
    } else if (move.stage == LEAVING) {
        move.departure = *step;
        switch_over();
    } else {
        report();
    }
}

/* Events */

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    const struct channel_move_failure *failure = (const void *)frame->body;
    if (frame->value != 0 && (uint32_t)frame->value != last_number)
        return;
    if (frame->type == CHANNEL_MOVE_STEP)
        on_step(frame);
    /* Once it has been told to leave, only the old node knows whether it has. */
    else if (frame->length == sizeof(*failure) && (move.stage < LEAVING || failure->refuses_to_leave))
        give_up(failure->error, failure->why.text);
}

static bool on_visitor_frame(const struct channel_frame *frame)
{
    struct node *visitor = nodes_visitor();
    const struct channel_failure *failure = (const void *)frame->body;
    bool is_new = move.request && !move.has_left;
    if (is_new && frame->type == CHANNEL_HELLO && startup_take_hello(visitor, frame)) {
        on_hello(visitor);
    } else if (is_new && frame->type == CHANNEL_READY && move.stage == CALLING &&
               frame->length == sizeof(visitor->ports)) {
        memcpy(&visitor->ports, frame->body, frame->length);
        plan(visitor);
    } else if (is_new && frame->type == CHANNEL_FAILED && frame->length == sizeof(*failure)) {
        lose_visitor(failure->why.text);
    } else if (is_new && frame->type == CHANNEL_MOVE_STEP) {
        on_step(frame);
    }
    return frame->type == CHANNEL_OUTPUT || frame->type == CHANNEL_NOTICE || frame->type == CHANNEL_TICKET ||
           frame->type == CHANNEL_FINDINGS || frame->type == CHANNEL_ENDED;
}

static void on_visitor_closed(const struct channel_closed *closed)
{
    struct node *visitor = nodes_visitor();
    struct reason why;
    visitor->calls_back = false;
    visitor->holds_lease = false;
    if (closed->error < 0)
        node_explain_call(visitor, start.launch, closed->error, &why);
    else if (visitor->stage > NODE_CALLED || closed->pid == 0 || !WIFEXITED(closed->status))
        fail(&why, 0, "its belay-ckptd has ended");
    else
        fail(&why, 0, "its launcher (%s) exited with status %d", start.launch->launcher_name,
             WEXITSTATUS(closed->status));
    if (move.request && !move.has_left)
        lose_visitor(why.text);
}

static void hang_up_on_visitor(void)
{
    line_hang_up(nodes_visitor()->line);
    on_visitor_closed(&(struct channel_closed){0});
}

/* Silence is counted in steps, as for any node. */
static void on_watch(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    struct node *visitor = nodes_visitor();
    double waited = ++move.ticks * timer->repeat;
    struct reason why;
    fail(&why, 0, "it has been silent for %g s",
         move.stage == CALLING ? CALL_PATIENCE_SECONDS : LEASE_RENEWALS * timer->repeat);
    if (move.stage == PARTING && !move.has_left && waited >= PARTING_SECONDS)
        hang_up_on_visitor();
    else if (move.stage == CALLING ? waited >= CALL_PATIENCE_SECONDS
                                   : move.stage < LEAVING && ++visitor->silence > LEASE_RENEWALS)
        lose_visitor(why.text);
}

static void cancel_waiting(const char *cause)
{
    for (struct list *request; (request = list_pop(&requests));)
        refuse((struct request *)request, -ECANCELED, cause);
}

void migration_cancel(const char *cause)
{
    if (move.stage < LEAVING)
        give_up(-ECANCELED, cause);
    cancel_waiting(cause);
}

static void on_review(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher, (void)events;
    struct node *visitor = nodes_visitor();
    if (start.is_ending || start.is_closed)
        migration_cancel("it is ending");
    if (move.stage == PARTING && visitor->stage == NODE_CALLED)
        hang_up_on_visitor();
    if (move.stage == PARTING && node_is_closed(visitor)) {
        ev_timer_stop(loop, &watch);
        enter(IDLE, 0);
        if (move.has_left && !start.is_ending && !start.is_closed)
            inquiries_register_if_missing();
        /* No rank can be replayed until then. */
        if (left_behind() || (move.has_left && list_is_empty(&requests) &&
                              start.launch->manifest.settings.recovery == RECOVERY_REPLAY))
            node_send(nodes.placed[0], CHANNEL_CHECKPOINT, 0, NULL, 0);
    }
    while (move.stage == IDLE && !list_is_empty(&requests) && start.is_running && !start.is_replaying &&
           !commit_is_busy())
        call_next();
}

void migration_request(const struct inquiry_name *name)
{
    struct request *request = or_exit(calloc(1, sizeof(*request)));
    request->name = *name;
    if (name->origin < nodes.count)
        copy_text(request->origin, sizeof(request->origin), nodes.placed[name->origin]->host.name);
    if (start.preempted_by != 0)
        refuse(request, -ECANCELED, "it is being stopped");
    else
        list_append(&requests, &request->link);
}

void migration_begin(void)
{
    nodes.on_frame[CHANNEL_MOVE_STEP] = nodes.on_frame[CHANNEL_MOVE_FAILED] = on_frame;
    nodes.on_visitor_frame = on_visitor_frame;
    nodes.on_visitor_closed = on_visitor_closed;
    ev_timer_init(&watch, on_watch, 0, (double)start.launch->node_timeout_ms / 1e3 / LEASE_RENEWALS);
    ev_prepare_init(&review, on_review);
    ev_prepare_start(main_loop, &review);
}

void migration_end(void)
{
    ev_prepare_stop(main_loop, &review);
    ev_timer_stop(main_loop, &watch);
    if (move.request)
        refuse(move.request, -ECANCELED, "it has ended");
    cancel_waiting("it has ended");
    if (nodes_visitor()->line != NO_LINE)
        line_reap(nodes_visitor()->line, move.has_left ? clock_now() + PARTING_SECONDS * SECOND : 0);
    free(move.layout);
    move = (__typeof__(move)){.stage = IDLE};
}
