#include "daemon/node.h"

#include "daemon/job.h"
#include "daemon/log.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/control/hello.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define SETTLING (200 * MILLISECOND) /* many times the pause between a host's tries */
#define YOUTH (60 * SECOND)

static struct {
    bool is_private;
    int64_t born;
    time_t started_at;
    struct reason trouble;
    bool is_draining;
    char drain_note[256];
    char drain_mark[PATH_MAX]; /* a file beside the socket, by which the next daemon knows; or empty */
} node;

void node_init(const char *address, bool is_private, const struct reason *trouble)
{
    node.is_private = is_private;
    node.born = clock_now();
    node.started_at = time(NULL);
    if (trouble)
        node.trouble = *trouble;
    if (address[0] != '@' && !is_private)
        snprintf(node.drain_mark, sizeof(node.drain_mark), "%s.drained", address);
    node.is_draining = read_text_file(node.drain_mark, node.drain_note, sizeof(node.drain_note)) >= 0;
    engine_set_draining(node.is_draining);
}

bool node_is_private(void)
{
    return node.is_private;
}

bool node_is_young(void)
{
    return clock_now() - node.born < YOUTH;
}

int node_admit_job(struct reason *why)
{
    if (!node.is_draining)
        return 0;
    return fail(why, -EBUSY, "this node is drained for maintenance, and takes no new jobs%s%s",
                node.drain_note[0] ? ": " : "", node.drain_note);
}

void on_hello(struct client *client, struct control_message *message)
{
    struct reason why;
    int error = hello_check(message, &why);
    if (error == 0 && message->hello.job != 0 && !job_find_by_id(client, message->hello.job))
        error = fail(&why, -ENOENT, "belayd knows no job %016lx", message->hello.job);
    client->protocol = (uint32_t)min_u64(message->hello.newest, PROTOCOL_NEWEST);
    control_init(message, CONTROL_REPLY);
    message->hello.oldest = message->hello.newest = client->protocol;
    message->hello.is_private = node.is_private;
    int64_t age = clock_now() - node.born;
    message->hello.unsettled_ms = age < SETTLING ? (uint32_t)((SETTLING - age) / MILLISECOND) : 0;
    copy_text(message->text, sizeof(message->text), RELEASE_VERSION);
    control_set_error(message, error, why.text);
    client_send(client, message);
}

void on_node(struct client *client, struct control_message *message)
{
    static bool has_logged;
    struct reason why = node.trouble;
    control_init(message, CONTROL_REPLY);
    message->error = why.text[0] != '\0' ? -EINVAL : engine_describe_node(&message->card, &why);
    copy_text(message->text, sizeof(message->text), why.text);
    bool has_only_tcp = message->error == 0 && message->card.verbs_ports + message->card.libfabric_ports == 0;
    if (has_only_tcp && !has_logged)
        log_line(LOG_NOTICE, "%s, so jobs will use TCP", why.text);
    has_logged = has_only_tcp;
    client_send(client, message);
}

static void show_device(void *client, const char *name, const struct device_info *info)
{
    struct control_message message;
    control_init(&message, CONTROL_DEVICE_INFO);
    message.device = *info;
    copy_text(message.text, sizeof(message.text), name);
    client_send(client, &message);
}

static void show_link(void *client, const char *peer, const struct link_info *info)
{
    struct control_message message;
    control_init(&message, CONTROL_LINK_INFO);
    message.link = *info;
    copy_text(message.text, sizeof(message.text), peer);
    client_send(client, &message);
}

void on_node_status(struct client *client, struct control_message *message)
{
    static uint64_t listings;
    struct rlimit memlock;
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    const struct driver_module *verbs = driver_module(DRIVER_VERBS, &(struct reason){""});
    control_init(message, CONTROL_NODE_INFO);
    message->node =
        (struct node_info){.id = engine_node_id(),
                           .memlock = memlock.rlim_cur,
                           .memlock_needed = (verbs ? verbs->memory_needed() : 0) + ENGINE_MEMORY_NEEDED,
                           .started_at = node.started_at,
                           .pid = getpid(),
                           .is_private = node.is_private,
                           .is_draining = node.is_draining,
                           .has_key = settings.engine.has_key,

                           .release = RELEASE_VERSION};
    gethostname(message->text, HOST_NAME_MAX + 1);
    client_send(client, message);
    if (verbs)
        verbs->list_ports(show_device, client);
    listings++;
    LIST_FOR_EACH (entry, &jobs) {
        const struct job *job = CONTAINER_OF(entry, struct job, link);
        if (job->engine && job_is_visible_to(job, client))
            engine_list_links(job->engine, listings, show_link, client);
    }
    client_reply(client, 0, "");
}

static int mark(bool is_draining, const char *note, struct reason *why)
{
    if (node.drain_mark[0] == '\0' || (unlink(node.drain_mark) == 0 && !is_draining) ||
        (errno == ENOENT && !is_draining))
        return 0;
    int fd = is_draining ? open(node.drain_mark, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644) : -1;
    int error = fd < 0 ? -errno : write_fully(fd, note, strlen(note));
    close_fd(&fd);
    return error < 0 ? fail(why, error, "belayd cannot change %s: %s", node.drain_mark, errno_text(error))
                     : 0;
}

void on_admission(struct client *client, struct control_message *message)
{
    struct reason why;
    int error = client->is_admin || client->credentials.uid == geteuid()
                    ? mark(message->is_draining, message->text, &why)
                    : fail(&why, -EPERM, "only root and the daemon's admin_group may drain a node");
    if (error == 0) {
        node.is_draining = message->is_draining;
        engine_set_draining(node.is_draining);
        copy_text(node.drain_note, sizeof(node.drain_note), message->text);
        log_line(LOG_NOTICE, "user %u has %s", client->credentials.uid,
                 node.is_draining ? "drained the node" : "opened the node to jobs");
    }
    client_reply(client, error, why.text);
}
