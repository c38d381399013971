#include "tools/belay/supervisor.h"

#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/clock.h"
#include "proto/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/commit.h"
#include "tools/belay/progress.h"
#include "tools/belay/relay.h"
#include "tools/belay/terminal.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define NEVER INT64_MAX
#define CALL_PATIENCE_SECONDS 120
/* Longer than the ranks' grace. After this a launcher is killed, since its node may never answer. */
#define CLOSE_PATIENCE (5 * SECOND)
#define MAILBOX_EVERY SECOND

static struct {
    bool is_running;
    bool is_ending;
    bool is_halted;
    bool is_closed;
    const struct node *first_to_end;
    pid_t group; /* of the ranks, if they are on this machine */
    struct counters counters;
    int64_t next_checkpoint, next_mailbox, give_up_at;

    int status;
    int weight; /* of the verdict as the cause */
    struct reason why;
} job = {.next_checkpoint = NEVER, .next_mailbox = NEVER};

static const char *with_node(const struct node *node, enum channel_scope scope, const char *text,
                             struct reason *room)
{
    fail(room, 0, "node %s: %s", node->host.name, text);
    return scope == SCOPE_JOB || node->host.name[0] == '\0' ? text : room->text;
}

/* What cannot be a consequence of another node's failure counts for most, and then what came first. */
static void judge(const struct node *node, int status, bool may_be_consequence, const char *text)
{
    int weight = 1 + 2 * !may_be_consequence + (node == job.first_to_end);
    if (status == 0 || weight <= job.weight)
        return;
    job.weight = weight;
    job.status = fail(&job.why, status, "%s", text);
}

static void close_nodes(void)
{
    for (size_t i = 0; i < roster.called_count && !job.is_closed; i++)
        if (roster.called[i].stage > NODE_CALLED)
            node_send(&roster.called[i], CHANNEL_CLOSE, 0, NULL, 0);
    job.is_closed = true;
    job.next_checkpoint = job.next_mailbox = NEVER;
}

static void stop_waiting_soon(void)
{
    job.give_up_at = (int64_t)min_u64((uint64_t)job.give_up_at, (uint64_t)(clock_now() + CLOSE_PATIENCE));
}

/* With `is_lost`, nodes cannot finish what they are doing together. */
static void end_job(const struct node *cause, bool is_lost)
{
    if (!job.is_ending) {
        job.first_to_end = cause;
        job.is_ending = true;
        if (job.is_running)
            roster_send(CHANNEL_FOLLOW, 0, NULL, 0);
    }
    if (is_lost || !job.is_running) {
        close_nodes();
        stop_waiting_soon();
    }
}

static void refuse_to_start(const char *text)
{
    end_job(NULL, true);
    judge(NULL, EXIT_NOT_STARTED, false, text);
}

static void schedule_checkpoint(void)
{
    int64_t interval = roster.launch->manifest.every_ms * MILLISECOND;
    job.next_checkpoint = interval > 0 && !job.is_closed ? clock_now() + interval : NEVER;
}

static void on_start_frame(struct node *node, const struct channel_frame *frame)
{
    struct reason why;
    int result = job.is_ending ? 0 : roster_on_frame(node, frame, &why);
    if (roster.count > 0 && !job.is_ending)
        job.give_up_at = NEVER;
    if (result > 0 && node->host.name[0] != '\0' && relay_register(&why) < 0)
        result = -1;
    if (result < 0)
        refuse_to_start(why.text);
    if (result <= 0)
        return;
    progress_clear();
    for (uint32_t i = 0; i < roster.count; i++) {
        roster.nodes[i]->stage = NODE_RUNNING;
        node_send(roster.nodes[i], CHANNEL_GO, 0, &roster.nodes[(i + 1) % roster.count]->ports,
                  sizeof(struct channel_ports));
    }
    job.is_running = true;
    job.next_mailbox = clock_now() + MAILBOX_EVERY;
    schedule_checkpoint();
}

static void on_finished(struct node *node, const struct channel_frame *frame)
{
    struct channel_verdict verdict = {0};
    struct reason room;
    memcpy(&verdict, frame->body, min_u64(frame->length, sizeof(verdict) - 1));
    judge(node, frame->value, verdict.may_be_consequence,
          with_node(node, verdict.scope, verdict.why.text, &room));
    node->stage = NODE_FINISHED;
}

static void on_gathered(void)
{
    static uint32_t nodes;
    struct launch *launch = roster.launch;
    struct manifest manifest = {0};
    struct reason why;
    if (++nodes < roster.count || job.is_ending)
        return;
    launch->found_damage =
        store_read_manifest(launch->directory, launch->manifest.job.generation, &manifest, &why) < 0 ||
        verify_files(launch->directory, &manifest, &why) < 0;
    manifest_free(&manifest);
    if (!launch->found_damage) {
        roster_send(CHANNEL_GATHERED, 0, NULL, 0);
        return;
    }
    fail(&why, 0, "checkpoint %u cannot be used: %s; nor do these hosts have it under %s",
         launch->manifest.job.generation, why.text, launch->manifest.copies_root);
    refuse_to_start(why.text);
}

static void on_loading(struct node *node, const struct channel_frame *frame)
{
    memcpy(&node->loading, frame->body, min_u64(frame->length, sizeof(node->loading)));
    struct channel_loading sum = {0};
    for (uint32_t i = 0; i < roster.count; i++) {
        const struct node *other = roster.nodes[i];
        sum.done += other->stage >= NODE_READY ? other->loading.total : other->loading.done;
        sum.total += other->loading.total;
    }
    progress_show("loading", sum.done, sum.total);
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    struct reason room;
    switch (frame->type) {
    case CHANNEL_HELLO:
    case CHANNEL_READY:
        on_start_frame(node, frame);
        break;
    case CHANNEL_LOADING:
        on_loading(node, frame);
        break;
    case CHANNEL_GATHERED:
        on_gathered();
        break;
    case CHANNEL_DAMAGED:
        roster.launch->found_damage = true;
        break;
    case CHANNEL_STARTED:
        job.group = node->host.name[0] == '\0' ? frame->value : 0;
        /* Not earlier, or a private daemon would become our child. */
        prctl(PR_SET_CHILD_SUBREAPER, job.group != 0);
        break;
    case CHANNEL_OUTPUT:
        terminal_write(frame->value == STREAM_STDOUT ? STREAM_STDOUT : STREAM_STDERR, frame->body,
                       frame->length);
        break;
    case CHANNEL_INPUT_WANTED:
        terminal_want_input();
        break;
    case CHANNEL_NOTICE:
        complain(0, "%s", with_node(node, (enum channel_scope)frame->value, frame->body, &room));
        break;
    case CHANNEL_PREPARE:
    case CHANNEL_STORED:
    case CHANNEL_ENDED:
        if (commit_on_frame(frame))
            schedule_checkpoint();
        break;
    case CHANNEL_ENDING:
        end_job(node, frame->value);
        break;
    case CHANNEL_HALTED:
        if (!job.is_halted)
            roster_send(CHANNEL_HALTED, 0, NULL, 0);
        job.is_halted = true;
        break;
    case CHANNEL_DONE:
        node->stage = NODE_DONE;
        if (roster_has_reached(NODE_DONE))
            close_nodes();
        break;
    case CHANNEL_COUNTERS:
        if (frame->length == sizeof(job.counters))
            counters_add(&job.counters, (const struct counters *)frame->body);
        break;
    case CHANNEL_FINISHED:
        on_finished(node, frame);
        break;
    default:
        relay_on_frame(frame);
    }
}

static void on_closed(struct node *node)
{
    if (node->stage == NODE_FINISHED)
        return;
    pid_t pid = node->pid;
    int status = node_reap(node, clock_now() + SECOND);
    /* The ranks die with their ckptd. What they had started is ours to end. */
    if (job.group != 0 && kill(-job.group, SIGKILL) == 0)
        while (waitpid(-job.group, NULL, 0) > 0 || errno == EINTR)
            continue;
    struct reason fate, why;
    if (WIFSIGNALED(status))
        fail(&fate, 0, "was killed by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        fail(&fate, 0, "exited with status %d", WEXITSTATUS(status));
    if (node->host.name[0] == '\0')
        fail(&why, 0, "belay-ckptd (pid %d) %s", pid, fate.text);
    else
        fail(&why, 0, "node %s %s: its launcher (%s) %s", node->host.name,
             job.is_running ? "is lost" : "could not be started", roster.launch->launcher[0], fate.text);
    node->stage = NODE_FINISHED;
    end_job(node, true);
    judge(node, job.is_running ? 1 : EXIT_NOT_STARTED, false, why.text);
}

static void on_input(const char *bytes, size_t length)
{
    node_send(roster.nodes[0], CHANNEL_INPUT, 0, bytes, length);
}

static void on_signal(int signal, bool ends)
{
    static bool has_asked_to_end;
    struct reason why;
    fail(&why, 0, "the job was ended by signal %d (%s)", signal, strsignal(signal));
    if (job.is_running)
        roster_send(ends ? CHANNEL_TERMINATE : CHANNEL_SIGNAL, signal, NULL, 0);
    if (ends && (has_asked_to_end || !job.is_running)) {
        stop_waiting_soon();
        judge(NULL, 128 + signal, true, why.text);
    }
    if (ends && !job.is_running)
        end_job(NULL, true);
    /* Each node has had the signal, and needs no other word. */
    job.is_ending |= ends;
    has_asked_to_end |= ends;
}

static bool is_anyone_left(void)
{
    for (size_t i = 0; i < roster.called_count; i++)
        if (roster.called[i].stage != NODE_FINISHED &&
            !(job.is_closed && roster.called[i].stage == NODE_CALLED))
            return true;
    return false;
}

/* Returns false once there is nothing more to wait for. */
static bool on_time(int64_t now)
{
    if (now >= job.next_checkpoint) {
        node_send(roster.nodes[0], CHANNEL_CHECKPOINT, 0, NULL, 0);
        schedule_checkpoint();
    }
    if (now >= job.next_mailbox) {
        relay_read_mailbox();
        relay_renew();
        job.next_mailbox = now + MAILBOX_EVERY;
    }
    for (size_t i = 0; now >= job.give_up_at && !job.is_ending && i < roster.called_count; i++) {
        struct reason why;
        fail(&why, 0, "node %s could not be started: it did not answer within %d s",
             roster.called[i].host.name, CALL_PATIENCE_SECONDS);
        if (roster.called[i].stage < NODE_KNOWN)
            refuse_to_start(why.text);
    }
    return now < job.give_up_at;
}

static void print_counters(void)
{
    char line[1024] = "";
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        snprintf(line + strlen(line), sizeof(line) - strlen(line), " %s=%lu", counter_name(counter),
                 job.counters.value[counter]);
    complain(0, "traffic:%s", line);
}

static int report_end(const struct launch *launch)
{
    const struct control_job *description = &launch->manifest.job;
    if (job.why.text[0] == '\0')
        return job.status == 0 && terminal_lost_output() ? 1 : job.status;
    if (job.status == EXIT_NOT_STARTED)
        return complain(job.status, "%s", job.why.text);
    if (description->generation == 0)
        return complain(job.status, "job \"%s\": %s", description->name, job.why.text);
    return complain(job.status, "job \"%s\": %s. Checkpoint %u is in %s; `belay restart` goes on from there.",
                    description->name, job.why.text, description->generation, launch->directory);
}

int supervise(struct launch *launch)
{
    static const struct node_events events = {roster_on_banner, on_frame, on_closed};
    struct reason why;
    job.give_up_at = launch->hosts.count > 0 ? clock_now() + CALL_PATIENCE_SECONDS * SECOND : NEVER;
    if (roster_call(launch, &why) < 0)
        refuse_to_start(why.text);
    terminal_open(on_input, on_signal);
    while (is_anyone_left() && on_time(clock_now())) {
        int64_t next = job.next_checkpoint < job.next_mailbox ? job.next_checkpoint : job.next_mailbox;
        unsigned ready = terminal_wait((int[]){nodes_fd(), relay_daemon_fd()},
                                       next < job.give_up_at ? next : job.give_up_at);
        if (ready & 1)
            nodes_poll(&events);
        if (ready & 2)
            relay_on_daemon();
    }
    int64_t deadline = clock_now() + CLOSE_PATIENCE;
    for (size_t i = 0; i < roster.called_count; i++)
        node_reap(&roster.called[i], roster.called[i].stage == NODE_FINISHED ? deadline : 0);
    commit_sweep();
    if (launch->prints_counters && job.is_running)
        print_counters();
    return report_end(launch);
}
