#include "ckptd/save/requests.h"

#include "ckptd/daemon_link.h"
#include "ckptd/job.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/save/attempt.h"

static bool asked; /* and not answered yet */
static bool wants_stop, asked_to_stop;

/* One question at a time, as the daemon demands. */
static void ask_daemon(void)
{
    struct control_message message;
    control_init(&message, CONTROL_CHECKPOINT);
    message.job.flags = wants_stop ? JOB_STOP : 0;
    if (asked || job.daemon < 0 || (attempt.active && !wants_stop) || ranks_are_ending())
        return;
    tell_daemon(&message);
    asked = true;
    asked_to_stop = wants_stop;
}

void requests_ask_again(void)
{
    if (wants_stop)
        ask_daemon();
}

void requests_on_outcome(const struct control_message *message)
{
    wants_stop &= !asked_to_stop;
    if (asked_to_stop && message->error < 0)
        tell_run(CHANNEL_NOT_STOPPED, 0, NULL, 0);
    asked = asked_to_stop = false;
    requests_ask_again();
}

void requests_ask(bool stops)
{
    wants_stop |= stops;
    ask_daemon();
}

void requests_forget(void)
{
    asked = false;
}
