#include "tools/belay/query/each_job.h"

#include "proto/control/address.h"
#include "tools/belay/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define AT_ONCE_MAX 32

static bool reap_failure(void)
{
    int status = 0;
    return wait(&status) < 0 || status != 0;
}

size_t each_job_here(int (*act)(struct job_status *job, uint32_t flags), uint32_t flags, size_t *count)
{
    struct status status = status_take(NULL, STATUS_OF_THIS_NODE);
    char address[SOCKET_ADDRESS_MAX];
    if (!status.has_daemon && daemon_address(address, &(struct reason){""}) == 0 &&
        access(address, F_OK) == 0)
        exit(complain(1, "belayd does not answer at %s, so its jobs cannot be saved", address));
    size_t running = 0, failed = 0;
    fflush(stdout);
    for (struct job_status *job = status.jobs; job < status.jobs + status.count; job++) {
        if (running == AT_ONCE_MAX) {
            failed += reap_failure();
            running--;
        }
        pid_t pid = fork();
        if (pid == 0)
            exit(act(job, flags));
        if (pid < 0)
            failed += (size_t)complain(1, "cannot see to job \"%s\": %s", text_of(job->described, "name"),
                                       errno_text(errno));
        running += pid > 0;
    }
    for (; running > 0; running--)
        failed += reap_failure();
    *count = status.count;
    status_free(&status);
    return failed;
}
