#include "tools/belay/supervisor/supervisor.h"

#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/supervisor/call_back.h"
#include "tools/belay/supervisor/commit.h"
#include "tools/belay/supervisor/heirs.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define CALL_PATIENCE_SECONDS 120

struct start start;

static struct {
    enum failure_kind kind; /* of the outcome's cause */
    const struct node *reporter;
    const struct node *ender; /* the first to end the job */
    bool is_asked_to_end, is_halted, has_given_up;
    bool has_lost_one_early;
    pid_t group; /* of the ranks, if they are on this machine */
    struct counters counters;
    size_t gone; /* how many of the first hosts need not be waited for */
    ev_timer calling, closing, silence;
} own;

struct host *host_of(const struct node *node)
{
    static struct host this_machine;
    const struct hosts *hosts = &start.launch->hosts;
    return hosts->count > 0 ? &hosts->list[node - nodes.called] : &this_machine;
}

/* All failures of all nodes are ranked here. */
static void note_failure(const struct node *reporter, int status, enum failure_kind kind, const char *text)
{
    /* A rank may have missed a file that was being put back. If not, it will fail again. */
    bool is_accident = kind == FAILURE_ACCIDENT || (kind == FAILURE_MAY_FOLLOW && start.is_replaying);
    if (status == 0 ||
        (start.outcome.status != 0 && (own.kind != FAILURE_MAY_FOLLOW || kind == FAILURE_MAY_FOLLOW)))
        return;
    own.kind = kind;
    own.reporter = reporter;
    start.outcome.status = fail(&start.outcome.why, status, "%s", text);
    start.outcome.is_accident = is_accident;
}

static void close_nodes(void)
{
    if (start.is_closed)
        return;
    start.is_closed = true;
    enum copies_verdict verdict = commit_judge_copies();
    for (size_t i = 0; i < nodes.called_count; i++)
        if (nodes.called[i].stage > NODE_CALLED)
            node_send(&nodes.called[i], CHANNEL_CLOSE, (int)verdict, NULL, 0);
}

static void stop_waiting_soon(void)
{
    ev_now_update(main_loop);
    ev_timer_start(main_loop, &own.closing);
}

/* With `is_lost`, nodes cannot finish what they are doing together. */
static void end(bool is_lost)
{
    if (!start.is_ending && start.is_running)
        nodes_send(CHANNEL_FOLLOW, 0, NULL, 0);
    start.is_ending = true;
    if (is_lost || !start.is_running) {
        close_nodes();
        stop_waiting_soon();
    }
}

void supervisor_fail(int status, enum failure_kind kind, const char *text)
{
    note_failure(NULL, status, kind, text);
    end(false);
}

void supervisor_refuse(const char *text)
{
    supervisor_fail(EXIT_NOT_STARTED, FAILURE_DELIBERATE, text);
}

void supervisor_end_by_signal(int signal)
{
    struct reason why;
    fail(&why, 0, "the job was ended by signal %d (%s)", signal, strsignal(signal));
    if (start.is_running)
        nodes_send(CHANNEL_TERMINATE, signal, NULL, 0);
    if (own.is_asked_to_end || !start.is_running) {
        stop_waiting_soon();
        note_failure(NULL, 128 + signal, FAILURE_MAY_FOLLOW, why.text);
    }
    if (!start.is_running)
        end(true);
    /* Each node has had the signal, and needs no other word. */
    start.is_ending = own.is_asked_to_end = true;
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    struct channel_failure failure = {0};
    struct reason room;
    switch (frame->type) {
    case CHANNEL_STARTED:
        own.group = node->host.name[0] == '\0' ? frame->value : 0;
        /* Not earlier, or a private daemon would become our child. */
        prctl(PR_SET_CHILD_SUBREAPER, own.group != 0);
        break;
    case CHANNEL_OUTPUT:
        terminal_write(frame->value == STREAM_STDOUT ? STREAM_STDOUT : STREAM_STDERR, frame->body,
                       frame->length);
        break;
    case CHANNEL_NOTICE:
        complain(0, "%s", node_says(node, (enum channel_scope)frame->value, frame->body, &room));
        break;
    case CHANNEL_DAMAGED:
        start.outcome.found_damage = true;
        break;
    case CHANNEL_FAILED:
        memcpy(&failure, frame->body, min_u64(frame->length, sizeof(failure) - 1));
        note_failure(node, frame->value, failure.kind,
                     node_says(node, failure.scope, failure.why.text, &room));
        break;
    case CHANNEL_ENDING:
        own.ender = own.ender ? own.ender : node;
        end(frame->value);
        break;
    case CHANNEL_HALTED:
        if (!own.is_halted)
            nodes_send(CHANNEL_HALTED, 0, NULL, 0);
        own.is_halted = true;
        break;
    case CHANNEL_DONE:
        node->stage = NODE_DONE;
        if (nodes_have_reached(NODE_DONE))
            close_nodes();
        break;
    default:
        if (frame->length == sizeof(own.counters))
            counters_add(&own.counters, (const struct counters *)frame->body);
        node->stage = NODE_FINISHED;
        node->holds_lease = false; /* its ranks are dead */
    }
}

/* The first start of a job fails for good, since the user is there to put that right. A later one first hears
 * from all hosts, so that one rollback replaces all that are down. */
static void end_for_loss(const char *text)
{
    note_failure(NULL, start.is_running ? 1 : EXIT_NOT_STARTED,
                 start.is_running || start.launch->recoveries > 0 ? FAILURE_ACCIDENT : FAILURE_DELIBERATE,
                 text);
    if (!nodes.layout && start.launch->recoveries > 0)
        own.has_lost_one_early = true;
    else
        end(true);
}

static void lose(struct node *node, const char *text)
{
    start.outcome.blames_relay |= start.outcome.status == 0 && start.launch->recoveries == 0 &&
                                  node->stage == NODE_CALLED && lines.list[node->line].parent != NO_LINE;
    node->stage = NODE_FINISHED;
    host_of(node)->is_lost = true;
    if (own.reporter == node) /* it saw the beginning of its own end */
        start.outcome.status = 0;
    end_for_loss(text);
}

/* NULL if the job has moved away from it. */
static struct node *node_of_relay(const struct line *relay)
{
    return relay->node == nodes_visitor() ? NULL : relay->node;
}

/* It is not at fault, and its ranks die when it finds its channel closed, or when its lease ends. */
static void on_cut_off(struct node *node, const struct line *relay)
{
    if (node->stage == NODE_FINISHED)
        return;
    node->stage = NODE_FINISHED;
    struct reason why;
    fail(&why, 0, "node %s is lost, and with it the way to node %s",
         relay->relay_host ? relay->relay_host : relay->node->host.name, node->host.name);
    if (node_of_relay(relay) && !(start.is_closed && !relay->relay_host))
        host_of(relay->node)->is_lost = true;
    end_for_loss(why.text);
}

/* Its silence may be that of the relay on line `quiet`. */
static struct node *culprit_for(struct node *node, uint32_t quiet)
{
    return quiet == NO_LINE ? node : node_of_relay(&lines.list[quiet]);
}

static void give_up_on(struct node *node, const char *fate)
{
    uint32_t quiet = line_quiet_relay(node->line);
    struct node *culprit = culprit_for(node, quiet);
    struct reason why;
    fail(&why, 0, "node %s %s", quiet == NO_LINE ? node->host.name : lines.list[quiet].relay_host, fate);
    if (culprit)
        lose(culprit, why.text);
    else
        end_for_loss(why.text);
    if (quiet == NO_LINE)
        line_hang_up(node->line);
    else
        line_cut(quiet);
}

static void on_closed(struct node *node, const struct channel_closed *closed)
{
    if (node->stage == NODE_FINISHED)
        return;
    pid_t pid = closed->pid;
    int status = closed->status;
    /* The ranks die with their ckptd. What they had started is ours to end. */
    if (own.group != 0 && kill(-own.group, SIGKILL) == 0)
        while (waitpid(-own.group, NULL, 0) > 0 || errno == EINTR)
            continue;
    struct reason fate, why;
    if (WIFSIGNALED(status))
        fail(&fate, 0, "was killed by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        fail(&fate, 0, "exited with status %d", WEXITSTATUS(status));
    if (closed->error < 0)
        node_explain_call(node, start.launch, closed->error, &why);
    else if (start.launch->manifest.settings.container[0] != '\0' && node->stage == NODE_SET_UP)
        fail(&why, 0,
             "belay-ckptd could not be started in the container; if it lacks a library there, use Belay's "
             "tarball");
    else if (node->host.name[0] == '\0')
        fail(&why, 0, "belay-ckptd (pid %d) %s", pid, fate.text);
    else if (pid == 0)
        fail(&why, 0, "node %s %s: its belay-ckptd has ended", node->host.name,
             start.is_running ? "is lost" : "could not be started");
    else
        fail(&why, 0, "node %s %s: its launcher (%s) %s", node->host.name,
             start.is_running ? "is lost" : "could not be started", start.launch->launcher_name, fate.text);
    lose(node, why.text);
}

static void on_signal(int signal, enum signal_meaning meaning)
{
    if (meaning == SIGNAL_ENDS)
        supervisor_end_by_signal(signal);
    else if (meaning == SIGNAL_PREEMPTS)
        start.on_preemption(signal);
    else if (start.is_running)
        nodes_send(CHANNEL_SIGNAL, signal, NULL, 0);
}

static void on_backlog(bool is_full)
{
    if (start.is_running)
        nodes_send(CHANNEL_HOLD_OUTPUT, is_full, NULL, 0);
}

/* Silence is counted in steps, so that time in which we were held up is not held against a node. */
static void count_silence(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    ev_timer_again(loop, timer);
    for (struct node *node = nodes.called; node < nodes.called + nodes.called_count; node++) {
        if (node->stage == NODE_FINISHED || !node->holds_lease || ++node->silence <= LEASE_RENEWALS)
            continue;
        struct reason why;
        fail(&why, 0, "is lost: it has been silent for %g s", launch_lease_ms(start.launch) / 1e3);
        give_up_on(node, why.text);
    }
}

static void on_calling_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    struct reason why;
    fail(&why, 0, "could not be started: it did not answer within %d s", CALL_PATIENCE_SECONDS);
    bool was_ending = start.is_ending;
    for (struct node *node = nodes.called; node < nodes_visitor() && !was_ending; node++)
        if (node->stage < NODE_KNOWN)
            give_up_on(node, why.text);
}

static void on_closing_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    own.has_given_up = true;
}

void supervisor_begin(struct launch *launch)
{
    static const enum channel_type types[] = {CHANNEL_STARTED, CHANNEL_OUTPUT, CHANNEL_NOTICE,
                                              CHANNEL_DAMAGED, CHANNEL_FAILED, CHANNEL_ENDING,
                                              CHANNEL_HALTED,  CHANNEL_DONE,   CHANNEL_FINISHED};
    start = (struct start){.launch = launch};
    own = (__typeof__(own)){0};
    nodes_reset();
    nodes.on_closed = on_closed;
    nodes.on_cut_off = on_cut_off;
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++)
        nodes.on_frame[types[i]] = on_frame;
    terminal.on_signal = on_signal;
    terminal.on_backlog = on_backlog;
    ev_timer_init(&own.calling, on_calling_over, 0, launch->hosts.count > 0 ? CALL_PATIENCE_SECONDS : 0);
    ev_timer_init(&own.closing, on_closing_over, CHANNEL_CLOSE_SECONDS, 0);
    ev_timer_init(&own.silence, count_silence, 0, launch_lease_ms(launch) / 1e3 / LEASE_RENEWALS);
    ev_now_update(main_loop);
    ev_timer_again(main_loop, &own.calling);
    ev_timer_again(main_loop, &own.silence);
    struct reason why;
    int error = heirs_update_will(launch, WILL_NEW_START, &why);
    nodes_call(launch);
    if (error < 0 || call_back_begin(launch, &why) < 0)
        supervisor_refuse(why.text);
}

static bool is_anyone_left(void)
{
    for (; own.gone < nodes.called_count; own.gone++) {
        enum node_stage stage = nodes.called[own.gone].stage;
        if (stage != NODE_FINISHED && !(start.is_closed && stage == NODE_CALLED))
            return true;
    }
    return false;
}

/* Returns whether any has not finished. */
static bool reap_nodes(int64_t deadline)
{
    bool has_lost = false;
    int64_t closed_at = clock_now() - CHANNEL_CLOSE_SECONDS * SECOND;
    for (struct node *node = nodes.called; node < nodes_visitor(); node++) {
        struct node *culprit = culprit_for(node, line_quiet_relay(node->line));
        line_reap(node->line, node->stage == NODE_FINISHED ? deadline : 0);
        if (node->stage != NODE_FINISHED && node->holds_lease && culprit &&
            !line_was_held_up(culprit->line, closed_at))
            host_of(culprit)->is_lost = true;
        has_lost |= host_of(node)->is_lost || node->stage != NODE_FINISHED;
    }
    lines_reap_relays(deadline);
    return has_lost;
}

static void print_counters(void)
{
    char line[1024] = "";
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        snprintf(line + strlen(line), sizeof(line) - strlen(line), " %s=%lu", counter_name(counter),
                 own.counters.value[counter]);
    if (nodes.layout && nodes.count > 1)
        complain(0, "driver: %s", driver_kind_name(driver_kind_of(nodes.layout->driver)));
    complain(0, "traffic:%s", line);
}

/* The other nodes follow in silence, so without the first one's cause the job would pass for finished. */
static void fail_if_cut_short(void)
{
    static const char text[] = "belay-ckptd ended the job, and did not say why";
    if (own.ender && start.outcome.status == 0)
        note_failure(NULL, 1, FAILURE_ACCIDENT, node_says(own.ender, SCOPE_NODE, text, &(struct reason){""}));
}

void supervisor_run(void)
{
    while (!own.has_given_up && is_anyone_left()) {
        ev_run(main_loop, EVRUN_ONCE);
        if (own.has_lost_one_early && !start.is_ending && hosts_have_reached(NODE_KNOWN))
            end(true);
    }
    ev_timer_stop(main_loop, &own.calling);
    ev_timer_stop(main_loop, &own.closing);
    ev_timer_stop(main_loop, &own.silence);
    terminal_want_input(false);
    terminal = (struct terminal_handlers){0};
    fail_if_cut_short();
    start.outcome.is_accident &= !own.is_asked_to_end && !own.is_halted && start.preempted_by == 0;

    int64_t deadline = clock_now() + CHANNEL_CLOSE_SECONDS * SECOND;
    call_back_end(reap_nodes(deadline) ? 0 : deadline);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    if (start.launch->prints_counters && start.is_running)
        print_counters();
}
