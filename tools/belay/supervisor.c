#include "tools/belay/supervisor.h"

#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define STILL_RUNNING (-1)

struct supervisor {
    struct launch *launch;
    int channel;
    pid_t ckptd;
    pid_t group;         /* of the ranks */
    uint32_t generation; /* that is being written */
    int64_t next_checkpoint;
};

int launch_claim_directory(struct launch *launch, struct reason *why)
{
    launch->lock = store_lock(launch->directory, why);
    if (launch->lock < 0)
        return launch->lock;
    uint32_t *generations;
    ssize_t count = store_list(launch->directory, &generations, why);
    free(generations);
    if (count > 0)
        count =
            fail(why, -EEXIST,
                 "%s holds another run's checkpoints; `belay restart` it, remove it, or give another --dir",
                 launch->directory);
    if (count < 0)
        close_fd(&launch->lock);
    return (int)count;
}

static int send_start(const struct supervisor *supervisor)
{
    const struct launch *launch = supervisor->launch;
    struct stat input;
    struct channel_start start = {
        .version = CHANNEL_VERSION,
        .binding = launch->binding,
        .stdin_is_file = !(launch->manifest.job.flags & JOB_RESTORED) && fstat(STDIN_FILENO, &input) == 0 &&
                         S_ISREG(input.st_mode),
        .job = launch->manifest.job,
    };
    char *body;
    size_t length;
    FILE *stream = open_memstream(&body, &length);
    if (!stream)
        return -errno;
    fwrite(&start, sizeof(start), 1, stream);
    fwrite(launch->directory, strlen(launch->directory) + 1, 1, stream);
    for (char **argument = launch->arguments; *argument; argument++)
        fwrite(*argument, strlen(*argument) + 1, 1, stream);
    int error =
        fclose(stream) == 0 ? channel_send(supervisor->channel, CHANNEL_START, 0, body, length) : -ENOMEM;
    free(body);
    return error;
}

static int start_ckptd(struct supervisor *supervisor, struct reason *why)
{
    char root[PATH_MAX], program[PATH_MAX];
    int ends[2];
    if (install_root(root, sizeof(root), 2) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(why, "cannot start belay-ckptd");
    snprintf(program, sizeof(program), "%s/lib/belay/belay-ckptd", root);
    /* Above both of the numbers that they are about to be given. */
    int channel = fcntl(ends[1], F_DUPFD_CLOEXEC, CHANNEL_LOCK_FD + 1);
    int lock = fcntl(supervisor->launch->lock, F_DUPFD_CLOEXEC, CHANNEL_LOCK_FD + 1);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL_FD);
    if (lock >= 0)
        posix_spawn_file_actions_adddup2(&actions, lock, CHANNEL_LOCK_FD);
    else
        posix_spawn_file_actions_addopen(&actions, CHANNEL_LOCK_FD, "/dev/null", O_RDONLY, 0);
    int error =
        -posix_spawn(&supervisor->ckptd, program, &actions, NULL, (char *[]){"belay-ckptd", NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    close_fd(&channel);
    close_fd(&lock);
    supervisor->channel = ends[0];
    if (error == 0)
        error = send_start(supervisor);
    return error < 0 ? fail(why, error, "cannot run %s: %s", program, errno_text(error)) : 0;
}

static void prepare_generation(struct supervisor *supervisor, const struct channel_frame *frame)
{
    struct launch *launch = supervisor->launch;
    struct reason why = {""};
    if (frame->length == sizeof(struct control_job))
        launch->manifest.job.size = ((const struct control_job *)frame->body)->size;
    int result = launch->lock < 0 ? launch_claim_directory(launch, &why) : 0;
    if (result == 0) {
        store_sweep(launch->directory);
        result = store_begin(launch->directory, &why);
    }
    supervisor->generation = result > 0 ? (uint32_t)result : 0;
    channel_send_text(supervisor->channel, CHANNEL_PREPARED, result, why.text);
}

static void commit_generation(struct supervisor *supervisor, const struct channel_frame *frame)
{
    struct launch *launch = supervisor->launch;
    struct manifest manifest = launch->manifest;
    manifest.job.generation = supervisor->generation;
    manifest.created = time(NULL);
    manifest.parts = (struct manifest_part *)frame->body;
    manifest.part_count = frame->length / sizeof(*manifest.parts);
    struct reason why = {""};
    int error = store_commit(launch->directory, &manifest, &why);
    if (error == 0) {
        launch->manifest.job.generation = supervisor->generation;
        store_prune(launch->directory, launch->manifest.keep);
    }
    channel_send_text(supervisor->channel, CHANNEL_COMMITTED, error, why.text);
}

static void schedule_checkpoint(struct supervisor *supervisor)
{
    int64_t interval = supervisor->launch->manifest.every_ms * MILLISECOND;
    supervisor->next_checkpoint = interval > 0 ? clock_now() + interval : INT64_MAX;
}

static void print_counters(const struct channel_frame *frame)
{
    struct counters counters = {0};
    memcpy(&counters, frame->body, min_u64(frame->length, sizeof(counters)));
    char line[512] = "";
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        snprintf(line + strlen(line), sizeof(line) - strlen(line), " %s=%lu", counter_name(counter),
                 counters.value[counter]);
    complain(0, "traffic:%s", line);
}

static int report_end(const struct launch *launch, int status, const char *text)
{
    const struct control_job *job = &launch->manifest.job;
    if (text[0] == '\0')
        return status;
    if (status == EXIT_NOT_STARTED)
        return complain(status, "%s", text);
    if (job->generation == 0)
        return complain(status, "job \"%s\": %s", job->name, text);
    return complain(status, "job \"%s\": %s. Checkpoint %u is in %s; `belay restart` goes on from there.",
                    job->name, text, job->generation, launch->directory);
}

/* Returns the job's status, or STILL_RUNNING. */
static int on_frame(struct supervisor *supervisor, const struct channel_frame *frame)
{
    switch (frame->type) {
    case CHANNEL_STARTED:
        supervisor->group = frame->value;
        /* Not earlier, or a private daemon would become our child. */
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        break;
    case CHANNEL_OUTPUT:
        terminal_write(frame->value, frame->body, frame->length);
        break;
    case CHANNEL_INPUT_WANTED:
        terminal_want_input();
        break;
    case CHANNEL_NOTICE:
        complain(0, "%s", frame->body);
        break;
    case CHANNEL_PREPARE:
        prepare_generation(supervisor, frame);
        break;
    case CHANNEL_STORED:
        commit_generation(supervisor, frame);
        break;
    case CHANNEL_ENDED:

        schedule_checkpoint(supervisor);
        break;
    case CHANNEL_COUNTERS:
        if (supervisor->launch->prints_counters)
            print_counters(frame);
        break;
    case CHANNEL_FINISHED:
        return report_end(supervisor->launch, frame->value, frame->body);
    default:
        break;
    }
    return STILL_RUNNING;
}

/* The ranks die with it. What they had started is ours to end. */
static int on_ckptd_lost(const struct supervisor *supervisor)
{
    int status = 0;
    waitpid(supervisor->ckptd, &status, 0);
    if (supervisor->group != 0 && kill(-supervisor->group, SIGKILL) == 0)
        while (waitpid(-supervisor->group, NULL, 0) > 0 || errno == EINTR)
            continue;
    if (supervisor->launch->lock >= 0)
        store_sweep(supervisor->launch->directory);
    struct reason why;
    if (WIFSIGNALED(status))
        fail(&why, 0, "belay-ckptd (pid %d) was killed by signal %d (%s)", supervisor->ckptd,
             WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        fail(&why, 0, "belay-ckptd (pid %d) exited with status %d", supervisor->ckptd, WEXITSTATUS(status));
    return report_end(supervisor->launch, 1, why.text);
}

int supervise(struct launch *launch)
{
    struct supervisor supervisor = {.launch = launch};
    struct reason why;
    if (start_ckptd(&supervisor, &why) < 0)
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    terminal_open(supervisor.channel);
    schedule_checkpoint(&supervisor);
    int status = STILL_RUNNING;
    while (status == STILL_RUNNING) {
        if (!terminal_wait_for_channel(supervisor.next_checkpoint)) {
            channel_send(supervisor.channel, CHANNEL_CHECKPOINT, 0, NULL, 0);
            schedule_checkpoint(&supervisor);
            continue;
        }
        struct channel_frame frame;
        if (channel_receive(supervisor.channel, &frame) < 0)
            return on_ckptd_lost(&supervisor);
        status = on_frame(&supervisor, &frame);
        free(frame.body);
    }
    TEMP_FAILURE_RETRY(waitpid(supervisor.ckptd, NULL, 0));
    return status == 0 && terminal_lost_output() ? 1 : status;
}
