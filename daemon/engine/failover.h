/* Which rail a link's next connection takes.
 *
 * Ports that are up may still not reach each other. So a connection on which no first message comes counts as
 * a failure, and the next takes another pair of ports, and in the end TCP. A link that is not on its own rail
 * tries that again now and then.
 */
#pragma once

#include "daemon/engine/link.h"

/* Each opens the link's connection, and sets its rail. The caller's makes a proposal, from which the
 * listener's strays only if its port is down. */
int failover_open_as_caller(struct link *link, struct wire_proposal *proposal, struct driver_card *card,
                            struct reason *why);
int failover_open_as_listener(struct link *link, const struct wire_proposal *proposal,
                              struct driver_card *card, struct reason *why);
/* For a caller whose listener has fallen back. */
int failover_reopen_on_tcp(struct link *link, struct driver_card *card, struct reason *why);

/* Whether some way is left that has not failed since the link was last up. */
bool failover_has_another_way(const struct link *link);
/* For a link that has been up this long. Returns whether it is time to try its own rail again. */
bool failover_may_return(struct link *link, double seconds_up);
