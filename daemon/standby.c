#include "daemon/standby.h"

#include "daemon/checkpoints.h"
#include "daemon/ledger.h"
#include "daemon/log.h"
#include "daemon/network.h"

#include <errno.h>

#define HAS_GONE_ON "the job has gone on meanwhile"

/* Drops the host unless that has one. */
static struct job *standby_of(struct client *host)
{
    if (job_is_standby(host->job) && host->job->ledger >= 0)
        return host->job;
    client_drop(host, "it has no standby");
    return NULL;
}

void on_meet(struct client *host, struct control_message *message)
{
    (void)message;
    struct job *job = standby_of(host);
    struct note ping;
    note_init(&ping, NOTE_PING);
    if (job && job->unmet == 0 && (job->unmet = network_tell_neighbours(job, &ping)) == 0)
        client_reply(host, 0, "");
}

void standby_on_note(struct job *job, uint32_t node, const struct note *note)
{
    struct note pong;
    note_init(&pong, NOTE_PONG);
    if (note->type == NOTE_PING)
        network_tell_node(job, node, &pong);
    else if (job->unmet > 0 && --job->unmet == 0)
        client_reply(job->host, 0, "");
}

void on_take_up(struct client *host, struct control_message *message)
{
    (void)message;
    struct job *job = standby_of(host);
    if (!job)
        return;
    ledger_take_up(job);
    ledger_write_head(job);
    client_reply(host, 0, "");
}

void on_leave(struct client *host, struct control_message *message)
{
    (void)message;
    bool stands = coordinator_stands_for_move(&host->job->coordinator);
    if (stands)
        coordinator_leave(&host->job->coordinator);
    client_reply(host, stands ? 0 : -ECANCELED, HAS_GONE_ON);
}

void on_take_over(struct client *host, struct control_message *message)
{
    (void)message;
    struct job *job = standby_of(host), *old = job ? job_find_by_id(host, job->description.id) : NULL;
    if (!job)
        return;
    /* That of `belay run` registers again, and finds this one in its place. */
    if (old && !(old->description.flags & JOB_ELSEWHERE) && !coordinator_stands_for_move(&old->coordinator)) {
        client_reply(host, -ECANCELED, HAS_GONE_ON);
        return;
    }
    job->description.flags &= ~(uint32_t)JOB_STANDBY;
    if (old) {
        struct client *old_host = old->host;
        checkpoints_hand_over(old, job);
        job_send_ranks_on(old);
        job_close(old);
        client_drop(old_host, NULL);
    }
    log_line(LOG_INFO, "job \"%s\" of user %u has moved", job->description.name, job->description.uid);
    client_reply(host, 0, "");
}
