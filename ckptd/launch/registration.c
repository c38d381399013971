#include "ckptd/launch/registration.h"

#include "ckptd/launch/job.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/registration.h"
#include "proto/segment.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The directory's lock does not wait for other hosts, so the job's last start may still be dying there. */
#define PREDECESSOR_PATIENCE (5 * SECOND)

static int card_connection = -1; /* keeps a private daemon there until the job is registered */

static int ask(struct control_message *message, struct reason *why)
{
    int error = daemon_address(job.daemon_address, why);
    return error < 0 ? error : daemon_ask_or_start(job.daemon_address, job.root, message, why);
}

int registration_describe_node(struct node_card *card, struct reason *why)
{
    struct control_message message;
    control_init(&message, CONTROL_NODE);
    if ((card_connection = ask(&message, why)) < 0)
        return card_connection;
    *card = message.card;
    return fail(why, 0, "%s", message.text);
}

static int try_to_register(int layout, struct reason *why)
{
    struct control_message message;
    control_init(&message, layout < 0 ? CONTROL_JOB_OPEN : CONTROL_JOB_SPREAD);
    message.job = job.description;
    copy_text(message.text, sizeof(message.text), job.directory);
    if (layout >= 0)
        control_add_fd(&message, layout);
    return ask(&message, why);
}

int registration_open(struct reason *why)
{
    int layout = -1;
    size_t length = layout_bytes(job.layout->node_count);
    if (job.layout->nodes[0].name[0] != '\0' && ((layout = sealed_memfd_create("belay-layout", length)) < 0 ||
                                                 write_fully(layout, job.layout, length) < 0))
        return fail_errno(why, "cannot pass the job's layout on");
    int64_t deadline = clock_now() + PREDECESSOR_PATIENCE;
    int result;
    while ((result = try_to_register(layout, why)) == -EALREADY && layout >= 0 && clock_now() < deadline)
        clock_nap(20 * MILLISECOND);
    close_fd(&layout);
    close_fd(&card_connection);
    job.daemon = result < 0 ? -1 : result;
    return result < 0 ? result : 0;
}

void registration_close(struct counters *counters)
{
    struct control_message message;
    struct reason why;
    control_init(&message, CONTROL_JOB_CLOSE);
    tell_daemon(&message);
    while (job.daemon >= 0 && control_receive(job.daemon, &message, &why) == 0) {
        control_close_fds(&message);
        if (message.type == CONTROL_REPLY) {
            *counters = message.process.counters;
            close_fd(&job.daemon);
            return;
        }
    }
    if (job.daemon_address[0] != '\0' && strcmp(job.daemon_address, SYSTEM_DAEMON_ADDRESS) != 0)
        daemon_remove_dead_socket(job.daemon_address);
}
