/* The rings that the engine has claimed in a rank's inbox, by who sends on them. Their headers say the same,
 * which is how a new daemon finds them. */
#pragma once

#include "daemon/engine/job.h"

/* For a port that has just opened. It also meets the nodes that they come from. */
void relayed_find_all(struct port *port);
void relayed_forget_all(struct port *port);

struct relayed {
    uint64_t name;
    uint32_t index;
    bool has_header;
    struct link *link; /* whose connection writes to it, or NULL */
    uint64_t lane;     /* to which it was last lent, or 0 */
};

/* Finds or claims the ring. -EAGAIN until the rank has allocated it, -EDQUOT if the rank has been blamed, and
 * -ENOSPC if there is none. */
int relayed_get(struct port *port, const struct wire_open *names, struct relayed **result);
