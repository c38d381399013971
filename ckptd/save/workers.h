/* The threads that store an attempt's images, one for each process. When all are done, the node asks for the
 * commit. */
#pragma once

#include "proto/control/control.h"

/* `wake` is called from a worker that has finished, so that the loop calls workers_join_finished(). */
void workers_init(void (*wake)(void));
/* Once nothing on this node runs. Those of helpers begin at once. */
void workers_lay_out(void);
/* It takes the message's descriptor. */
void workers_on_image(struct control_message *message);
/* For CHANNEL_FLUSH_FIRST. */
void workers_flush_first(void);
void workers_join_finished(void);
