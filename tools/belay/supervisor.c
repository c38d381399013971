#include "tools/belay/supervisor.h"

#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/clock.h"
#include "proto/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/commit.h"
#include "tools/belay/leases.h"
#include "tools/belay/progress.h"
#include "tools/belay/relay.h"
#include "tools/belay/replays.h"
#include "tools/belay/spool.h"
#include "tools/belay/terminal.h"
#include "tools/belay/time_limit.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define NEVER INT64_MAX
#define CALL_PATIENCE_SECONDS 120
/* Longer than the ranks' grace. After this a launcher is killed, since its node may never answer. */
#define CLOSE_PATIENCE (5 * SECOND)
/* For a pre-empted job that has not reached MPI_Init, and perhaps never will. It has no work to lose. */
#define START_UP_PATIENCE SECOND
#define MAILBOX_EVERY SECOND

static struct start {
    bool is_running;
    bool is_asked_to_end;
    bool has_started_up; /* since a checkpoint has got past waiting for that */
    int preempted_by;    /* a signal, or 0 */
    bool is_ending;
    bool is_halted;
    bool is_closed;
    const struct node *first_to_end;
    pid_t group; /* of the ranks, if they are on this machine */
    struct counters counters;
    int64_t next_checkpoint, next_mailbox, next_silence, start_up_ends, give_up_at;
    uint32_t gathered; /* nodes */
    const struct node *accuser, *accused;

    int weight; /* of the verdict as the cause */
    struct outcome outcome;
} job;

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* The launch's own, which lasts from one start to the next. */
static struct host *host_of(const struct node *node)
{
    static struct host this_machine;
    const struct hosts *hosts = &roster.launch->hosts;
    return hosts->count > 0 ? &hosts->list[node - roster.called] : &this_machine;
}

/* What cannot be a consequence of another node's failure counts for most, and then what came first. */
static void judge(const struct node *node, int status, bool may_be_consequence, bool is_accident,
                  const char *text)
{
    int weight = 1 + 2 * !may_be_consequence + (node == job.first_to_end);
    if (status == 0 || weight <= job.weight)
        return;
    job.weight = weight;
    job.outcome.status = fail(&job.outcome.why, status, "%s", text);
    job.outcome.is_accident = is_accident;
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
    job.give_up_at = earlier(job.give_up_at, clock_now() + CLOSE_PATIENCE);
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
    judge(NULL, EXIT_NOT_STARTED, false, false, text);
}

static void end_by_signal(int signal)
{
    struct reason why;
    fail(&why, 0, "the job was ended by signal %d (%s)", signal, strsignal(signal));
    if (job.is_running)
        roster_send(CHANNEL_TERMINATE, signal, NULL, 0);
    if (job.is_asked_to_end || !job.is_running) {
        stop_waiting_soon();
        judge(NULL, 128 + signal, true, false, why.text);
    }
    if (!job.is_running)
        end_job(NULL, true);
    /* Each node has had the signal, and needs no other word. */
    job.is_ending = job.is_asked_to_end = true;
}

static void stop_at_checkpoint(const char *cause)
{
    complain(0, "job \"%s\": %s; saving it, and then it stops", roster.launch->manifest.job.name, cause);
    node_send(roster.nodes[0], CHANNEL_CHECKPOINT, true, NULL, 0);
}

/* Every process of the job may have had the signal, and each of them tells of it. */
static void preempt(int signal)
{
    bool is_restored = roster.launch->manifest.job.flags & JOB_RESTORED, is_first = job.preempted_by == 0;
    job.preempted_by = signal;
    if (!is_first || job.is_ending)
        return;
    if (job.is_running) {
        struct reason cause;
        fail(&cause, 0, "signal %d (%s)", signal, strsignal(signal));
        stop_at_checkpoint(cause.text);
        job.start_up_ends = is_restored ? NEVER : clock_now() + START_UP_PATIENCE;
    } else if (is_restored) {
        end_job(NULL, true);
        judge(NULL, EXIT_STOPPED, false, false, "the job was stopped before it had been restored");
    } else {
        end_by_signal(signal);
    }
}

static void give_up_saving(void)
{
    if (job.preempted_by != 0 && !job.is_ending)
        end_by_signal(job.preempted_by);
}

static void schedule_checkpoint(void)
{
    int64_t interval = roster.launch->manifest.settings.every_ms * MILLISECOND;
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
    judge(node, frame->value, verdict.may_be_consequence, verdict.is_accident,
          node_says(node, verdict.scope, verdict.why.text, &room));
    node->stage = NODE_FINISHED;
    node->holds_lease = false; /* its ranks are dead */
}

static void on_gathered(void)
{
    struct launch *launch = roster.launch;
    struct manifest manifest = {0};
    struct reason why;
    if (++job.gathered < roster.count || job.is_ending)
        return;
    job.outcome.found_damage =
        store_read_manifest(launch->directory, launch->manifest.job.generation, &manifest, &why) < 0 ||
        verify_files(launch->directory, &manifest, &why) < 0;
    manifest_free(&manifest);
    if (!job.outcome.found_damage) {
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

static void on_suspect(const struct node *node, uint32_t index)
{
    if (index == node->index) {
        host_of(node)->is_lost = true;
    } else if (index < roster.count) {
        host_of(job.accuser = node)->suspicions++;
        host_of(job.accused = roster.nodes[index])->suspicions++;
    }
}

/* Two nodes that cannot reach each other accuse each other. If no host is lost for certain, the one that has
 * been in this more often goes, or else the later. */
static void blame_host(void)
{
    for (size_t i = 0; i < roster.called_count; i++)
        if (host_of(&roster.called[i])->is_lost)
            return;
    if (!job.accuser)
        return;
    struct host *one = host_of(job.accuser), *other = host_of(job.accused);
    (one->suspicions > other->suspicions || (one->suspicions == other->suspicions && one > other) ? one
                                                                                                  : other)
        ->is_lost = true;
}

static void on_replay_frame(struct node *node, const struct channel_frame *frame)
{
    struct reason why;
    if (!job.is_ending && replays_on_frame(node, frame, &why) < 0) {
        end_job(node, false);
        judge(node, 1, false, true, why.text);
    }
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
        job.outcome.found_damage = true;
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
    case CHANNEL_INPUT_KEPT:
    case CHANNEL_INPUT_REWIND:
        spool_on_frame(frame);
        break;
    case CHANNEL_RANK_DIED:
    case CHANNEL_FILES:
    case CHANNEL_REPLAYED:
        on_replay_frame(node, frame);
        break;
    case CHANNEL_SUSPECT:
        on_suspect(node, (uint32_t)frame->value);
        break;
    case CHANNEL_PREEMPTED:
        preempt(frame->value);
        break;
    case CHANNEL_NOT_STOPPED:
        give_up_saving();
        break;
    case CHANNEL_ALIVE:
        break;
    case CHANNEL_NOTICE:
        complain(0, "%s", node_says(node, (enum channel_scope)frame->value, frame->body, &room));
        break;
    case CHANNEL_PREPARE:
    case CHANNEL_STORED:
    case CHANNEL_ENDED:
        job.has_started_up = true;
        if (commit_on_frame(frame))
            schedule_checkpoint();
        if (!job.is_ending)
            replays_go_on();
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

/* The first start of a job fails for good, since the user is there to put that right. */
static void lose(struct node *node, const char *text)
{
    node->stage = NODE_FINISHED;
    host_of(node)->is_lost = true;
    end_job(node, true);
    judge(node, job.is_running ? 1 : EXIT_NOT_STARTED, false, job.is_running || roster.launch->recoveries > 0,
          text);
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
             job.is_running ? "is lost" : "could not be started", roster.launch->launcher_name, fate.text);
    lose(node, why.text);
}

static void on_signal(int signal, enum signal_meaning meaning)
{
    if (meaning == SIGNAL_ENDS)
        end_by_signal(signal);
    else if (meaning == SIGNAL_PREEMPTS)
        preempt(signal);
    else if (job.is_running)
        roster_send(CHANNEL_SIGNAL, signal, NULL, 0);
}

static bool is_anyone_left(void)
{
    for (size_t i = 0; i < roster.called_count; i++)
        if (roster.called[i].stage != NODE_FINISHED &&
            !(job.is_closed && roster.called[i].stage == NODE_CALLED))
            return true;
    return false;
}

/* Silence is counted in steps, so that time in which we were held up is not held against a node. */
static void count_silence(int64_t now)
{
    uint32_t length_ms = leases_length_ms(roster.launch);
    job.next_silence = now + length_ms * MILLISECOND / LEASE_RENEWALS;
    for (struct node *node = roster.called; node < roster.called + roster.called_count; node++) {
        if (node->stage == NODE_FINISHED || !node->holds_lease || ++node->silence <= LEASE_RENEWALS)
            continue;
        struct reason why;
        fail(&why, 0, "node %s is lost: it has been silent for %g s", node->host.name, length_ms / 1e3);
        node_reap(node, 0);
        lose(node, why.text);
    }
}

static int64_t next_time_limit_step(void)
{
    return job.is_running && !job.is_ending && job.preempted_by == 0 ? time_limit_due() : NEVER;
}

static void heed_time_limit(void)
{
    enum time_limit_step step = time_limit_take_step();
    if (step == TIME_LIMIT_MEASURE)
        node_send(roster.nodes[0], CHANNEL_CHECKPOINT, false, NULL, 0);
    else if (step == TIME_LIMIT_STOP)
        stop_at_checkpoint("its time limit is near");
}

/* Returns false once there is nothing more to wait for. */
static bool on_time(int64_t now)
{
    if (now >= job.next_checkpoint) {
        node_send(roster.nodes[0], CHANNEL_CHECKPOINT, 0, NULL, 0);
        schedule_checkpoint();
    }
    if (now >= next_time_limit_step())
        heed_time_limit();
    if (now >= job.start_up_ends && !job.has_started_up && !relay_has_seen_barrier())
        give_up_saving();
    job.start_up_ends = now >= job.start_up_ends ? NEVER : job.start_up_ends;
    if (now >= job.next_silence)
        count_silence(now);
    if (now >= job.next_mailbox) {
        relay_read_mailbox();
        relay_renew();
        job.next_mailbox = now + MAILBOX_EVERY;
    }
    for (size_t i = 0; now >= job.give_up_at && !job.is_ending && i < roster.called_count; i++) {
        struct reason why;
        fail(&why, 0, "node %s could not be started: it did not answer within %d s",
             roster.called[i].host.name, CALL_PATIENCE_SECONDS);
        if (roster.called[i].stage < NODE_KNOWN) {
            node_reap(&roster.called[i], 0);
            lose(&roster.called[i], why.text);
        }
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

/* Returns when the leases of those that did not finish will have run out. */
static int64_t dismiss_nodes(void)
{
    int64_t deadline = clock_now() + CLOSE_PATIENCE, leases_end = leases_stop_renewing(), safe_at = 0;
    for (size_t i = 0; i < roster.called_count; i++) {
        struct node *node = &roster.called[i];
        node_reap(node, node->stage == NODE_FINISHED ? deadline : 0);
        safe_at = node->holds_lease ? leases_end : safe_at;
        if (node->stage != NODE_FINISHED && node->holds_lease)
            host_of(node)->is_lost = true;
    }
    return safe_at;
}

void supervise(struct launch *launch, struct outcome *outcome)
{
    static const struct node_events events = {roster_on_banner, on_frame, on_closed};
    struct reason why;
    job = (struct start){.next_checkpoint = NEVER, .next_mailbox = NEVER, .start_up_ends = NEVER};
    time_limit_begin(launch);
    job.next_silence = leases_length_ms(launch) > 0 ? 0 : NEVER;
    job.give_up_at = launch->hosts.count > 0 ? clock_now() + CALL_PATIENCE_SECONDS * SECOND : NEVER;
    commit_begin();
    replays_begin();
    spool_begin(launch);
    if (roster_call(launch, &why) < 0)
        refuse_to_start(why.text);
    terminal_open(spool_add, on_signal);
    leases_start_renewing();
    while (on_time(clock_now()) && is_anyone_left()) {
        int64_t next = earlier(earlier(job.next_checkpoint, job.next_mailbox),
                               earlier(job.next_silence, job.give_up_at));
        next = earlier(next, earlier(job.start_up_ends, next_time_limit_step()));
        unsigned ready = terminal_wait((int[]){nodes_fd(), relay_daemon_fd()}, next);
        if (ready & 1)
            nodes_poll(&events);
        if (ready & 2)
            relay_on_daemon();
    }
    *outcome = job.outcome;
    outcome->safe_at = dismiss_nodes();
    outcome->is_accident &= !job.is_asked_to_end && !job.is_halted && job.preempted_by == 0;
    blame_host();
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    relay_end();
    commit_sweep();
    if (launch->prints_counters && job.is_running)
        print_counters();
}
