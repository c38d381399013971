/* libbelay-srun.so, which `belay run` preloads into srun alone.
 *
 * Slurm ends a job with SIGTERM to all of its processes, and SIGKILL after KillWait. But an srun that gets
 * SIGTERM kills its tasks at once, which would leave them no time to be saved. It takes signals with
 * sigwait(), so neither blocking nor ignoring them helps. This keeps SIGTERM from it. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

__attribute__((constructor)) static void keep_from_tasks(void)
{
    unsetenv("LD_PRELOAD");
}

__attribute__((visibility("default"))) int sigwait(const sigset_t *signals, int *number)
{
    do
        *number = sigwaitinfo(signals, NULL);
    while (*number == SIGTERM || (*number < 0 && errno == EINTR));
    return *number < 0 ? errno : 0;
}
