/* Making the job known to a daemon, which is started if there is none. */
#pragma once

#include "proto/base/text.h"
#include "proto/control/ledger.h"
#include "proto/shm/counters.h"

/* Gives the daemon's card, and in `why` the reason that it has no verbs. */
int daemon_link_describe_node(struct node_card *card, struct reason *why);
/* Sets job.daemon. */
int daemon_link_open(struct reason *why);
/* For a move: see daemon/standby.h. A node that the job arrives on has only the standby, as job.daemon. */
int daemon_link_open_standby(const struct layout *layout, struct reason *why);
void daemon_link_close_standby(void);

/* What a standby must know of the job, whose ranks have stopped. */
struct carried_ledger {
    struct ledger_head head;
    struct ledger_member guests[JOB_GUESTS_MAX];
};

void daemon_link_read_ledger(struct carried_ledger *carried);
int daemon_link_take_up(const struct carried_ledger *carried, struct reason *why);
/* job.daemon is the standby's connection from then on. */
int daemon_link_take_over(struct reason *why);

/* For the running job, whose daemon has gone: shows it to the next one, which it starts if the last was
 * private. Then one of these is called from the loop. */
void daemon_link_renew(void (*on_renewed)(void), void (*on_failed)(const char *text));
/* Frees the job's name, and gives the sum of its ranks' counters. */
void daemon_link_close(struct counters *counters);
