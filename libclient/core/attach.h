/* What the process shows its daemon, and makes anew at a restart. */
#pragma once

#include "libclient/core/core.h"
#include "libclient/core/session.h"
#include "libclient/core/transient.h"

/* Each keeps its number when the daemon is replaced. */
struct attachment {
    int events; /* the service thread reads it; anyone may send */
    int calls;  /* requests and replies, under the gate */
    int kick;   /* an eventfd, by which peers wake the service thread */
    int inbox;
    int outbox;
    int bell; /* a socket, by which the rank and the engine wake each other */
    enum rank_phase phase;
    bool is_logged;
    bool is_successor; /* of a process that died */
    bool is_replaying; /* and has yet to get as far as that had */
};

extern struct attachment attachment;

/* Makes the inbox and attaches: as the rank that the environment names, or else as a guest of the job. */
int attach_first(const uint64_t *job, enum rank_phase phase, struct reason *why);
/* Before a capture: keeps what the inbox holds that must outlast it. */
void attach_save(void);
/* In a restored process: forgets all that was transient, attaches under the same name, and shows its heap. */
int attach_again(const char *daemon_address, struct reason *why);

/* Each takes the descriptors of the predecessor's queues, in place of the new ones. */
int attach_inherit_inbox(int inbox, int kick, struct reason *why);
int attach_inherit_outbox(int outbox, struct reason *why);

int attach_make_outbox(struct reason *why);
