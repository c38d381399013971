#include "ckptd/ranks/reaper.h"

#include "ckptd/files/record/places.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/job.h"
#include "ckptd/ranks/descendants.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/spawned.h"
#include "ckptd/ranks/table.h"
#include "ckptd/streams/pmi_server.h"

#include <ev.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static bool (*first_look)(uint32_t rank, pid_t pid, int wait_status);

static int last_status; /* that a rank has exited with */

/* A wrapper takes its child's status, and may go on, or exit with any other. */
static void look_behind_wrappers(void)
{
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++) {
        const struct rank_facts *facts = &board_desk(rank)->facts;
        pid_t pid = facts->attached;
        struct process process;
        struct reason why;
        if (pid == 0 || pid == ranks_pid(rank) || !thread_is_dying(pid) || facts->has_exited)
            continue;
        int signal = process_describe(pid, &process) && WIFSIGNALED(process.wait_status)
                         ? WTERMSIG(process.wait_status)
                     : last_status > 128 ? last_status - 128
                                         : 0;
        fail(&why, 0, "rank %u (pid %d) was killed behind its wrapper", rank, pid);
        if (signal != 0)
            describe_death(rank, pid, signal, &why);
        exit_status_note_accident(128 + (signal != 0 ? signal : SIGKILL), why.text);
    }
}

static void look_for_deaths(void)
{
    look_behind_wrappers();
    spawned_look_for_deaths();
}

static void judge_exit(uint32_t rank, pid_t pid, int status, enum pmi_stage stage)
{
    struct reason why;
    fail(&why, 0, "rank %u (pid %d) exited with status %d", rank, pid, status);
    if (board_desk(rank)->restore_has_failed && !ranks_are_ending()) {
        fail(&why, 0, "%s: rank %u could not be restored", job_restore_failure(&why), rank);
        tell_run(CHANNEL_DAMAGED, 0, NULL, 0);
        (job.arrives ? ranks_end_by_accident : ranks_end)(SIGKILL, EXIT_NOT_STARTED, SCOPE_NODE, why.text);
    } else if (stage == PMI_FINALIZED && status != 0) {
        /* The others need nothing more from it, and may still be writing their results. */
        exit_status_note(status, why.text);
    } else if (status != 0) {
        ranks_fail(status, "%s", why.text);
    } else if (stage == PMI_INITIALIZED) {
        ranks_fail(1, "rank %u (pid %d) exited without calling MPI_Finalize", rank, pid);
    }
    pmi_server_check_barrier();
}

static void on_child(struct ev_loop *loop, ev_child *watcher, int events)
{
    (void)loop, (void)events;
    uint32_t rank = ranks_remove(watcher->rpid); /* or it is an orphan, such as a dead rank's snapshot */
    if (rank == NO_RANK) {
        spawned_note_end(watcher->rpid, watcher->rstatus);
        return;
    }
    atomic_compare_exchange_strong(&board_desk(rank)->facts.attached, &(int32_t){watcher->rpid}, 0);
    last_status = WIFEXITED(watcher->rstatus) ? WEXITSTATUS(watcher->rstatus) : 0;
    if (first_look(rank, watcher->rpid, watcher->rstatus))
        return;
    enum pmi_stage stage = pmi_server_rank_exited(rank);
    if (WIFSIGNALED(watcher->rstatus))
        exit_status_note_death(rank, watcher->rpid, WTERMSIG(watcher->rstatus));
    else
        judge_exit(rank, watcher->rpid, WEXITSTATUS(watcher->rstatus), stage);
    ranks_tell_daemon(rank);
}

void reaper_start(bool (*takes_over)(uint32_t rank, pid_t pid, int wait_status))
{
    static ev_child watcher;
    if (!first_look)
        ev_child_init(&watcher, on_child, 0, 0);
    first_look = takes_over;
    exit_status_last_look = look_for_deaths;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    ev_child_start(EV_DEFAULT, &watcher);
}
