/* The rings that the engine has claimed in a rank's inbox, by who sends on them. Their headers say the same,
 * which is how a new daemon finds them. proto/shm/ring.h says how one goes from sender to sender. */
#pragma once

#include "daemon/engine/job.h"

/* For a port that has just opened. It also meets the nodes that they come from. */
void relayed_find_all(struct port *port);
void relayed_forget_all(struct port *port);

enum relayed_state {
    RELAYED_CLAIMED, /* the rank has yet to allocate it */
    RELAYED_OFFERED,
    RELAYED_READY,
    RELAYED_VACANT,
};

struct relayed {
    uint64_t name;
    struct list in_port;
    uint32_t index;
    enum relayed_state state;
    struct inbound *flow; /* that has it, or waits for the rank to make it ready; or NULL */
    uint64_t lane;        /* to which it was last lent, or 0 */
    int64_t used_at;
};

struct relayed *relayed_find(const struct port *port, const struct wire_open *names);
bool relayed_is_lent(struct port *port, const struct relayed *relayed);
/* Whether it has a name, and the rank has nothing more to do for that. */
bool relayed_is_settled(struct port *port, struct relayed *relayed);
/* Whether the rank recycles them. */
bool relayed_may_be_vacated(const struct port *port);

/* Takes a vacant ring, or claims a new one. -EAGAIN if the rank has all that it wants, -EDQUOT if it has been
 * blamed, and -ENOSPC if there is none. */
int relayed_add(struct port *port, const struct wire_open *names, struct relayed **result);
/* Returns false while the rank has yet to do its part. */
bool relayed_make_ready(struct port *port, struct relayed *relayed, const struct wire_open *names);
/* Nothing writes to it any more. */
void relayed_vacate(struct port *port, struct relayed *relayed);
