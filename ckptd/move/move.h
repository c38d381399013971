/* A move gives one node's place in the layout to another, while the job runs. It is an attempt at a
 * checkpoint whose images go to the new node, and which is never committed. daemon/standby.h has the daemons'
 * part.
 *
 *     belay run                     the job's nodes                   the new node
 *       -- SETUP, START ------------------------------------------->   opens a standby
 *       -- PLAN -------------------> open standbys
 *       <-- PLANNED ---------------- ... ---------------------------   its daemon has met its neighbours
 *       -- BEGIN ------------------> the old node sends memory ====>   restorers load it
 *                                    all stop; the rest is sent ===>   they become the processes, and wait
 *       <-- SENT ------------------- ... -- ARRIVED ----------------
 *       -- LEAVE ------------------> the old node kills its ranks
 *       <-- LEFT -------------------
 *       -- SWITCH -----------------> ... -- GO -------------------->   standbys take over, and ranks attach
 *       <-- SWITCHED --------------- ... ---------------------------
 *
 * Until LEFT, any failure leads to OFF, and the job goes on where it was. After that, one is a lost node.
 */
#pragma once

#include "proto/launch/channel.h"

/* For a node that stays, job.daemon is another connection between the two calls. `on_lost` ends the job. */
void move_init(void (*before_switch)(void), void (*after_switch)(void), void (*on_lost)(const char *text));
/* CHANNEL_MOVE_PLAN, BEGIN, LEAVE, SWITCH and OFF. */
void move_on_run(const struct channel_frame *frame);
/* The reply to CONTROL_LEAVE. */
void move_on_reply(const struct control_message *message);
void move_forget_daemon(void);
/* Whether the job's ranks have left this node, and whether another node on this machine has them. */
bool move_has_left(void);
bool move_has_kept_machine(void);

/* The new node gives 0 as the number. */
void move_tell_step(uint32_t number, enum move_step step);
