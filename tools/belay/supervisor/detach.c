#include "tools/belay/supervisor/detach.h"

#include "proto/base/environment.h"
#include "proto/base/io.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/detached.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/supervisor/heirs.h"
#include "tools/belay/supervisor/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The child sends this, and then the length of its stderr when the job runs. */
struct beginning {
    char directory[PATH_MAX];
    int64_t stderr_length;
};

static int to_parent = -1;

static int await_start(int from_child, pid_t child)
{
    struct beginning beginning;
    int64_t end = INT64_MAX;
    bool has_begun = read_fully(from_child, &beginning, sizeof(beginning)) == sizeof(beginning);
    bool is_running = has_begun && read_fully(from_child, &end, sizeof(end)) == sizeof(end);
    if (has_begun)
        detached_copy(beginning.directory, DETACHED_STDERR, STDERR_FILENO, &beginning.stderr_length, end);
    if (is_running)
        return complain(
            0,
            "the job runs detached in %s; `belay attach` shows its output, and `belay wait` gives its status",
            job_directory_name(beginning.directory));
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status)
               ? WEXITSTATUS(status)
               : complain(EXIT_NOT_STARTED, "the job's supervisor was killed by signal %d", WTERMSIG(status));
}

void detach_fork(const struct launch *launch)
{
    int ends[2];
    if (!launch->is_detached)
        return;
    if (launch->starter || launch->is_launcher_for_others)
        usage_error(
            "--detach cannot be used in a scheduler's allocation, which would end the job with its script");
    fflush(NULL);
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        exit(complain(EXIT_NOT_STARTED, "cannot detach: %s", errno_text(errno)));
    close(ends[child == 0 ? 0 : 1]);
    if (child > 0)
        exit(await_start(ends[0], child));
    to_parent = ends[1];
}

static int redirect(const char *path, int flags, int stream, struct reason *why)
{
    int fd = open(path, flags | O_NOFOLLOW, 0600);
    int error = fd < 0 || dup2(fd, stream) < 0 ? fail_errno(why, "cannot open %s", path) : 0;
    close_fd(&fd);
    return error;
}

int detach_redirect(const struct launch *launch, struct reason *why)
{
    char path[PATH_MAX];
    int flags = O_WRONLY | O_CREAT | O_APPEND |
                (launch->is_heir || launch->manifest.job.flags & JOB_RESTORED ? 0 : O_TRUNC);
    int error = redirect(detached_path(launch->directory, DETACHED_STDOUT, path), flags, STDOUT_FILENO, why);
    return error < 0
               ? error
               : redirect(detached_path(launch->directory, DETACHED_STDERR, path), flags, STDERR_FILENO, why);
}

int detach_begin(const struct launch *launch, struct reason *why)
{
    char path[PATH_MAX];
    const char *directory = launch->directory;
    if (!launch->is_detached) {
        if (launch->lock >= 0 && unlink(detached_path(directory, DETACHED_STATUS, path)) == 0)
            unlink(detached_path(directory, DETACHED_NAME, path));
        return 0;
    }
    mkdir(detached_path(directory, "", path), 0700);
    if (!launch->is_heir)
        unlink(detached_path(directory, DETACHED_CANCEL, path));
    int error = isatty(STDIN_FILENO) ? redirect("/dev/null", O_RDONLY, STDIN_FILENO, why) : 0;
    const char *name = launch->manifest.job.name;
    if (error < 0 || (error = heirs_appoint(launch, why)) < 0 ||
        (error = detached_write(directory, DETACHED_NAME, name, strlen(name), why)) < 0 ||
        (error = detached_write_status(
             directory, (struct detached_status){.patience_s = heirs_patience_s(launch)}, why)) < 0 ||
        (error = detach_redirect(launch, why)) < 0)
        return error;
    setsid();
    signal(SIGPIPE, SIG_IGN);
    struct beginning beginning = {.stderr_length = lseek(STDERR_FILENO, 0, SEEK_END)};
    copy_text(beginning.directory, sizeof(beginning.directory), directory);
    write_fully(to_parent, &beginning, sizeof(beginning));
    return 0;
}

void detach_on_running(void)
{
    if (to_parent < 0)
        return;
    terminal_settle();
    write_fully(to_parent, &(int64_t){lseek(STDERR_FILENO, 0, SEEK_END)}, sizeof(int64_t));
    close_fd(&to_parent);
}

int detach_sync_output(const struct launch *launch, struct reason *why)
{
    return launch->is_detached && (fdatasync(STDOUT_FILENO) < 0 || fdatasync(STDERR_FILENO) < 0)
               ? fail_errno(why, "cannot write the job's output")
               : 0;
}

bool detach_is_cancelled(const struct launch *launch)
{
    char path[PATH_MAX];
    return launch->is_detached && access(detached_path(launch->directory, DETACHED_CANCEL, path), F_OK) == 0;
}

int detach_end(const struct launch *launch, int status)
{
    struct reason why;
    if (!launch->is_detached)
        return status;
    terminal_settle();
    if (detach_sync_output(launch, &why) < 0)
        status = complain(status == 0 ? 1 : status, "%s", why.text);
    return detached_write_status(launch->directory, (struct detached_status){true, .status = status}, &why) <
                   0
               ? complain(1, "%s", why.text)
               : status;
}
