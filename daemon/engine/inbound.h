/* The receiving ends of flows: from links into rings in the ranks' inboxes. */
#pragma once

#include "daemon/engine/route.h"

bool inbound_on_open(struct link *link, const struct wire_record *record);
bool inbound_on_lend(struct link *link, const struct wire_record *record);
bool inbound_on_vacate(struct link *link, const struct wire_record *record);
bool inbound_on_frame(struct link *link, const struct wire_record *record);

/* Wakes the ranks that frames have come for, and returns their credit. Returns 0 if there was nothing to do.
 */
int inbound_serve(struct rail *rail);
/* Between passes: goes on with flows that wait for a ring. It returns as inbound_serve() does. */
int inbound_serve_waiting(void);
/* Before sleeping: asks to be woken by ranks whose credit is awaited. */
void inbound_arm(void);

/* It has been opened, or is being closed. */
void inbound_port_changed(struct port *port);
/* Also when the connection goes: the next one finds the rings again. */
void inbound_close_all(struct route *route);
