#include "tools/belay/query/request.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/store/lock.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/control/address.h"
#include "proto/control/hello.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/query/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#define LOOK_EVERY_MS 100

int connect_to_daemon(struct reason *why)
{
    char address[SOCKET_ADDRESS_MAX];
    int error = daemon_address(address, why);
    return error < 0 ? error : daemon_open(address, why);
}

void init_request(struct control_message *message, enum control_type type, const char *job)
{
    struct reason ignored;
    control_init(message, type);
    if (job && job_name_validate(job, &ignored) == 0)
        copy_text(message->job.name, sizeof(message->job.name), job);
    if (job && bucket_is_url(job))
        job_directory_of_bucket(job, NULL, message->text);
    else if (job && absolute_path(job, message->text, &ignored) < 0)
        copy_text(message->text, sizeof(message->text), job);
    if (job)
        job_directory_follow_steps(message->text);
}

/* Whether every node has answered, and the job is not about to end because of it. */
static bool are_final(const char *path)
{
    FILE *findings = fopen(path, "re");
    uint32_t answered = 0, expected = 1;
    for (struct control_message message; findings && finding_read(findings, &message);) {
        if (message.type == CONTROL_OUTCOME && message.job.flags & JOB_STOP)
            break;
        answered += message.type == CONTROL_REPLY;
        expected = message.type == CONTROL_REPLY ? message.rank : expected;
    }
    if (findings)
        fclose(findings);
    return answered >= expected;
}

/* The origin lives while `pipe` is open, or else while the directory is locked. */
static FILE *await(const char *path, enum inquiry_kind kind, int pipe, const char *directory)
{
    int64_t deadline = inquiry_is_for_all(kind) ? clock_now() + INQUIRY_PATIENCE : INT64_MAX;
    while (poll(&(struct pollfd){.fd = pipe}, 1, LOOK_EVERY_MS) != 1 && !are_final(path) &&
           clock_now() < deadline && (pipe >= 0 || lock_is_held(directory)))
        continue;
    return fopen(path, "re");
}

/* Each of these returns NULL with `*error` set, if it does not reach the job. */

static FILE *ask_daemon(int daemon, const struct control_message *job, enum inquiry_kind kind, int *error,
                        struct reason *why)
{
    FILE *findings = or_exit(fdopen(memfd_create("belay-findings", MFD_CLOEXEC), "w+"));
    if ((*error = inquiry_ask(daemon, job, kind, why)) == 0)
        *error =
            inquiry_answer(daemon, &(struct inquiry_part){job, kind, "", 0, job->job.size}, findings, why);
    rewind(findings);
    if (*error < 0)
        fclose(findings);
    return *error < 0 ? NULL : findings;
}

static FILE *ask_through_daemon(int daemon, const struct control_message *job, enum inquiry_kind kind,
                                const struct inquiry_hosts *hosts, int *error, struct reason *why)
{
    int alive[2];
    int file = memfd_create("belay-findings", MFD_CLOEXEC);
    if (file < 0 || pipe2(alive, O_CLOEXEC) < 0) {
        *error = fail_errno(why, "cannot make room for the answer");
        return NULL;
    }
    inquiry_write_hosts(file, hosts);
    struct control_message message = *job;
    message.type = CONTROL_INQUIRY;
    message.rank = kind;
    control_add_fd(&message, file);
    control_add_fd(&message, alive[1]);
    *error = control_call(daemon, &message, why);
    close(alive[1]);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    FILE *findings = *error < 0 ? NULL : await(path, kind, alive[0], NULL);
    close(alive[0]);
    close(file);
    return findings;
}

static FILE *ask_through_mailbox(const char *directory, enum inquiry_kind kind,
                                 const struct inquiry_hosts *hosts, int *error, struct reason *why)
{
    char path[PATH_MAX];
    if ((*error = mailbox_post(directory, kind, hosts, path, why)) < 0)
        return NULL;
    FILE *findings = await(path, kind, -1, directory);
    unlink(path);
    return findings;
}

static FILE *ask(const struct control_message *job, enum inquiry_kind kind, const struct inquiry_hosts *hosts,
                 bool is_all_here, int *error, struct reason *why)
{
    FILE *findings = NULL;
    int daemon = connect_to_daemon(why);
    *error = daemon == -ECONNREFUSED || daemon == -ECONNRESET ? -ESRCH : daemon < 0 ? daemon : -EREMOTE;
    /* Any daemon with ranks of the job can start a checkpoint. */
    if (daemon >= 0 && !inquiry_is_move(kind) && (is_all_here || !inquiry_is_for_all(kind)))
        findings = ask_daemon(daemon, job, kind, error, why);
    if (daemon >= 0 && *error == -EREMOTE)
        findings = ask_through_daemon(daemon, job, kind, hosts, error, why);
    if (*error == -ESRCH)
        findings = ask_through_mailbox(job->text, kind, hosts, error, why);
    close_fd(&daemon);
    if (!findings && *error == 0)
        *error = fail(why, -EIO, "cannot read the job's answer");
    return findings;
}

FILE *request_ask(const struct control_message *job, enum inquiry_kind kind, bool is_all_here, int *error,
                  struct reason *why)
{
    return ask(job, kind, NULL, is_all_here, error, why);
}

int request_move(const struct control_message *job, const struct inquiry_hosts *hosts, struct reason *text)
{
    int error;
    struct control_message message = {0};
    FILE *findings = ask(job, hosts ? INQUIRY_MOVE : INQUIRY_EVACUATE, hosts, false, &error, text);
    if (!findings)
        return error;
    while (finding_read(findings, &message) && message.type != CONTROL_REPLY)
        continue;
    fclose(findings);
    return message.type == CONTROL_REPLY
               ? fail(text, message.error, "%s", message.text)
               : fail(text, -ECONNRESET,
                      "the job gave no answer; `belay status` shows whether it runs, and where");
}
