#include "ckptd/launch/registration.h"

#include "ckptd/launch/job.h"
#include "proto/address.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRIES 50

static bool started_daemon;

static void become_daemon(const char *program, int listener)
{
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    dup2(listener, PRIVATE_DAEMON_FD);
    closefrom(PRIVATE_DAEMON_FD + 1);
    if (setsid() >= 0 && chdir("/") == 0)
        execl(program, "belayd", "--private", "--socket", job.daemon_address, (char *)NULL);
    _exit(EXIT_NOT_STARTED);
}

/* We listen, and the daemon inherits the socket: whoever wins the address starts the only one, and nobody has
 * to wait for it to come up. It is orphaned, since it may go on to serve the user's other jobs. */
static int start_private_daemon(struct reason *why)
{
    char program[PATH_MAX];
    snprintf(program, sizeof(program), "%s/bin/belayd", job.root);
    if (access(program, X_OK) < 0)
        return fail_errno(why, "cannot run %s", program);
    int listener = daemon_listen(job.daemon_address, why);
    if (listener < 0)
        return listener;
    pid_t middle = fork();
    if (middle == 0) {
        if (fork() == 0)
            become_daemon(program, listener);
        _exit(0);
    }
    int error = middle < 0 ? fail_errno(why, "cannot start belayd") : 0;
    close(listener);
    if (middle > 0)
        waitpid(middle, NULL, 0);
    started_daemon = true;
    return error;
}

static int try_to_register(struct reason *why)
{
    int fd = daemon_connect(job.daemon_address, why);
    if (fd == -ECONNREFUSED && strcmp(job.daemon_address, SYSTEM_DAEMON_ADDRESS) == 0)
        return fail(why, -EHOSTDOWN,
                    "the system's belayd does not answer at %s; set " ENV_SOCKET "=@name for a private one",
                    job.daemon_address);
    if (fd == -ECONNREFUSED && (fd = start_private_daemon(why)) == 0)
        fd = daemon_connect(job.daemon_address, why);
    if (fd < 0)
        return fd;
    struct control_message message;
    control_init(&message, CONTROL_JOB_OPEN);
    message.job = job.description;
    copy_text(message.text, sizeof(message.text), job.directory);
    int error = control_call(fd, &message, why);
    if (error < 0)
        close_fd(&fd);
    job.daemon = fd;
    return error;
}

int registration_open(struct reason *why)
{
    int error = daemon_address(job.daemon_address, why);
    if (error < 0)
        return error;
    /* Another job may be starting the daemon, or an idle one may be leaving. */
    for (int tries = 1;; tries++) {
        error = try_to_register(why);
        if ((error != -EADDRINUSE && error != -ECONNRESET && error != -ECONNREFUSED) || tries == TRIES)
            return error;
        clock_nap(tries * MILLISECOND);
    }
}

void registration_close(struct counters *counters)
{
    struct control_message message;
    struct reason why;
    control_init(&message, CONTROL_JOB_CLOSE);
    tell_daemon(&message);
    while (job.daemon >= 0 && control_receive(job.daemon, &message, &why) == 0) {
        control_close_fds(&message);
        if (message.type == CONTROL_REPLY) {
            *counters = message.process.counters;
            close_fd(&job.daemon);
            return;
        }
    }
    if (started_daemon)
        daemon_remove_dead_socket(job.daemon_address);
}
