#include "ckptd/heir.h"

#include "ckptd/job.h"
#include "proto/base/io.h"
#include "proto/base/proc.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int become_heir(const char *program, char *strings, size_t length)
{
    char **words = must_allocate(argz_count(strings, length) + 1, sizeof(*words));
    argz_extract(strings, length, words);
    putenv(words[0]);
    words[0] = "belay";
    setsid();
    int null = open("/dev/null", O_RDWR);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        dup2(null, stream);
    close_fds_from(STDERR_FILENO + 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    pid_t heir = fork();
    if (heir == 0)
        execv(program, words);
    return heir <= 0;
}

int heir_start(char *strings, size_t length, struct reason *why)
{
    char program[PATH_MAX + 16];
    snprintf(program, sizeof(program), "%s/bin/belay", job.root);
    pid_t child = access(program, X_OK) < 0 ? -1 : fork();
    if (child == 0)
        _exit(become_heir(program, strings, length));
    if (child < 0)
        return fail_errno(why, "cannot run %s", program);
    int status = 0;
    waitpid(child, &status, 0);
    return status == 0 ? 0 : fail(why, -EAGAIN, "cannot run %s", program);
}
