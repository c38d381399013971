/* The sending ends of flows: from the rings in the ranks' outboxes onto links. */
#pragma once

#include "daemon/engine/route.h"

/* Sends what is in its rings, and once that has arrived reports the port flushed if it is closed, or else
 * settled. */
void outbound_settle(struct port *port);

void outbound_answer_doorbells(void);
/* Returns 0 if there was nothing to do. */
int outbound_serve(struct rail *rail);
/* Asks ranks to ring their bells, or no longer to. */
void outbound_arm(bool armed);

/* When the route's connection goes, and when the next comes. */
void outbound_suspend(struct route *route);
void outbound_resume(struct route *route);
void outbound_close_all(struct route *route);

/* For the port's flows to that rank. One that has not `served` makes them wait longer for the next. */
void outbound_on_lane_up(struct port *port, uint32_t peer);
void outbound_on_lane_closed(struct port *port, uint32_t peer, bool has_served);
bool outbound_on_lent(struct link *link, const struct wire_record *record);

void outbound_count(const struct port *port, struct counters *counters);

/* WIRE_OPENED, WIRE_CREDIT and WIRE_VACATED. */
bool outbound_on_answer(struct link *link, const struct wire_record *record);
void outbound_on_access(struct driver_access *access, int error);
