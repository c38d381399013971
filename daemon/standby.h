/* A daemon's part in a move. A **standby** is the job as it will be afterwards: a second job under the same
 * id, with the new layout. Each ckptd opens one on a second connection, and only that ckptd sees it.
 *
 *     MEET        the new node's daemon shows that it reaches its neighbours
 *     TAKE_UP     the ranks have stopped, and the standby's ledger says what the job's does
 *     LEAVE       on the old node. Its ranks will never resume, and nobody is told of their end
 *     TAKE_OVER   the standby becomes the job. Ranks that stay drop their queues, and attach to it
 *
 * So all ranks meet again as after a restart, and the engine knows nothing of moves.
 */
#pragma once

#include "daemon/job.h"

void on_meet(struct client *host, struct control_message *message);
void on_take_up(struct client *host, struct control_message *message);
void on_leave(struct client *host, struct control_message *message);
void on_take_over(struct client *host, struct control_message *message);

/* NOTE_PING and NOTE_PONG. */
void standby_on_note(struct job *job, uint32_t node, const struct note *note);
