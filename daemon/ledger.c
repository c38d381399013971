#include "daemon/ledger.h"

#include "daemon/guests.h"
#include "daemon/network.h"
#include "proto/control/ledger.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#define ROLL_CALL_SECONDS 0.5
#define BATCH_MEMBERS 1024

static struct ledger_head read_head(const struct job *job)
{
    struct ledger_head head;
    return pread(job->ledger, &head, sizeof(head), 0) == sizeof(head) ? head : (struct ledger_head){0};
}

int ledger_open(struct job *job, int fd, struct reason *why)
{
    job->ledger = fd;
    if (sealed_memfd_size(fd, why) != (int64_t)ledger_bytes(job->description.size))
        return fail(why, -EINVAL, "the job's ledger is not a sealed memfd of its size");
    struct ledger_head head = read_head(job);
    job->is_returning = head.version != 0;
    if (head.version > LEDGER_VERSION)
        return fail(why, -EPROTO,
                    "the last belayd left a ledger of version %u, and belayd " RELEASE_VERSION " reads %d",
                    head.version, LEDGER_VERSION);
    if (job->is_returning && head.life == engine_life())
        return fail(why, -EPERM, "belayd has dropped the job");
    return 0;
}

void ledger_write_head(struct job *job)
{
    struct ledger_head head = {.version = LEDGER_VERSION,
                               .attempt = job->coordinator.attempt,
                               .life = engine_life(),
                               .generation = job->description.generation,
                               .guest_count = job->guest_count,
                               .is_resumed = job->ranks_to_restore == 0,
                               .history = job->history};
    job->attempt_in_ledger = head.attempt;
    if (job->ledger >= 0 && pwrite(job->ledger, &head, sizeof(head), 0) < 0)
        client_drop(job->host, "its ledger cannot be written");
}

void ledger_write_member(const struct job *job, uint32_t rank, enum rank_phase phase)
{
    const struct coordinator_rank *known = &job->coordinator.ranks[rank];
    struct ledger_member member = {known->pid, job_rank(job, rank)->node, phase, known->is_spawned,
                                   known->has_said_farewell};
    if (job->ledger >= 0 && pwrite(job->ledger, &member, sizeof(member), (off_t)ledger_offset(rank)) < 0)
        client_drop(job->host, "its ledger cannot be written");
}

/* The host reports its own children. A guest, or a rank behind a wrapper, has no connection to show its end.
 */
static void call_roll(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct job *job = CONTAINER_OF(timer, struct job, roll_call);
    bool any_away = false;
    JOB_FOR_EACH_HERE (rank, job) {
        if (job_rank(job, rank)->is_away && kill(job->coordinator.ranks[rank].pid, 0) < 0 && errno == ESRCH)
            rank_leave(job, rank, NULL);
        any_away |= job_rank(job, rank)->is_away;
    }
    if (!any_away)
        ev_timer_stop(loop, timer);
}

static void take_member_up(struct job *job, uint32_t rank, struct ledger_member member)
{
    bool is_guest = rank >= job->description.size;
    if (member.pid < 0 || member.node >= job->layout->node_count)
        member = (struct ledger_member){0};
    job->coordinator.ranks[rank].pid = member.pid;
    bool is_spawned = is_guest && member.is_spawned && rank < JOB_RANKS_MAX;
    job->coordinator.ranks[rank].has_said_farewell = is_spawned && member.has_said_farewell;
    if (is_spawned || (is_guest && member.pid != 0))
        guests_place(job, rank, member.node, is_spawned);
    job->ranks_to_restore += is_spawned && job->ranks_to_restore > 0 && rank_is_here(job, rank);
    if (is_guest && !is_spawned && member.pid == 0) { /* a number that was skipped */
        job->coordinator.ranks[rank].phase = RANK_GONE;
    } else if (member.phase == RANK_GONE) {
        job->coordinator.ranks[rank].phase = RANK_GONE;
        network_recall_gone(job, rank);
    } else if (rank_is_here(job, rank) && member.pid != 0 &&
               ((is_guest && !is_spawned) || member.phase != RANK_ABSENT)) {
        job->coordinator.ranks[rank].phase = RANK_STARTING;
        job_rank(job, rank)->is_away = true;
    }
}

void ledger_take_up(struct job *job)
{
    struct ledger_head head = read_head(job);
    job->coordinator.attempt = job->last_dead_attempt = head.attempt;
    job->description.generation = (uint32_t)max_u64(job->description.generation, head.generation);
    job->guest_count = (uint32_t)min_u64(head.guest_count, JOB_GUESTS_MAX);
    job->history = head.history;
    if (head.is_resumed)
        job->ranks_to_restore = 0;
    struct ledger_member batch[BATCH_MEMBERS];
    for (uint32_t rank = 0; rank < job_member_count(job); rank++) {
        if (rank % BATCH_MEMBERS == 0 &&
            pread(job->ledger, batch, sizeof(batch), (off_t)ledger_offset(rank)) < 0)
            memset(batch, 0, sizeof(batch));
        take_member_up(job, rank, batch[rank % BATCH_MEMBERS]);
    }
    ev_timer_init(&job->roll_call, call_roll, ROLL_CALL_SECONDS, ROLL_CALL_SECONDS);
    if (job->is_returning)
        ev_timer_start(EV_DEFAULT, &job->roll_call);
}
