/* The node's daemon, with its devices, and the disk. */
#include "proto/base/io.h"
#include "proto/control/daemon_start.h"
#include "proto/control/hello.h"
#include "tools/belay/cli.h"
#include "tools/belay/doctor/doctor.h"
#include "tools/belay/query/job_status.h"

#include <errno.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define MEMLOCK_AMPLE GIB

static void check_devices(const json_t *node, const struct control_message *card)
{
    const json_t *devices = json_object_get(node, "devices");
    size_t up = 0;
    for (size_t i = 0; i < json_array_size(devices); i++)
        up += strcmp(text_of(json_array_get(devices, i), "state"), "up") == 0;
    if (card->error < 0)
        report(BROKEN, "devices", "correct that setting, or bring the interface up.", "%s", card->text);
    else if (card->card.libfabric_ports > 0 && card->card.verbs_ports == 0)
        report(FINE, "devices", NULL, "%u libfabric ports are up", card->card.libfabric_ports);
    else if (card->card.verbs_ports > 0)
        report(FINE, "devices", NULL, "%zu of %zu verbs ports are up", up, json_array_size(devices));
    else
        report(HAMPERED, "devices",
               json_array_size(devices) == 0
                   ? "if the node has an RDMA NIC, install libibverbs and its providers, and load its kernel "
                     "driver."
                   : "check the cable, the subnet manager and belayd's device settings.",
               "%s, so jobs on several nodes use TCP", card->text);
}

static void check_memlock(const json_t *node, bool has_verbs)
{
    const char *fix = json_is_true(json_object_get(node, "private"))
                          ? "set memlock to unlimited in /etc/security/limits.conf, and log in again."
                          : "set LimitMEMLOCK=infinity for belayd.service, and restart it.";
    uint64_t limit = (uint64_t)number_of(node, "memlock"),
             needed = (uint64_t)number_of(node, "memlock_needed");
    char sizes[2][16];
    if (json_is_null(json_object_get(node, "memlock")))
        report(FINE, "memlock", NULL, "unlimited");
    else if (!has_verbs || limit >= MEMLOCK_AMPLE)
        report(FINE, "memlock", NULL, "%s%s", format_bytes(limit, sizes[0]),
               has_verbs ? "" : "; TCP needs none");
    else
        report(limit < needed ? BROKEN : HAMPERED, "memlock", fix,
               "belayd may lock %s; verbs needs %s, and is slow with little more",
               format_bytes(limit, sizes[0]), format_bytes(needed, sizes[1]));
}

static void check_key(const json_t *node, const struct node_card *card)
{
    if (json_is_true(json_object_get(node, "has_key")))
        report(FINE, "key", NULL, "its fingerprint is %016lx, which must be the same on every node",
               card->key);
    else
        report(json_is_true(json_object_get(node, "private")) ? FINE : HAMPERED, "key",
               "put one file of 32 random bytes on every node, and name it as key in belayd.conf.",
               "the daemon has none, so each job draws its own and has its own connections");
}

void check_daemon(void)
{
    char address[SOCKET_ADDRESS_MAX], root[PATH_MAX];
    struct reason why = {"cannot find the installed tree"};
    struct control_message message;
    hello_init(&message, 0);
    json_t *nodes = json_array();
    int daemon = install_root(root, sizeof(root), 2) < 0 || daemon_address(address, &why) < 0
                     ? -1
                     : daemon_ask_or_start(address, root, &message, NULL, &why);
    if (daemon < 0 || status_add_node(daemon, nodes, &why) < 0) {
        report(BROKEN, "daemon",
               "see `systemctl status belayd`, or set " ENV_SOCKET "=@name for a private one.", "%s",
               why.text);
    } else {
        const json_t *node = json_array_get(nodes, 0);
        bool is_drained = json_is_true(json_object_get(node, "draining"));
        report(is_drained ? BROKEN : FINE, "daemon", "an administrator runs `belay drain --undo`.",
               "%sbelayd %s answers at %s%s",
               json_is_true(json_object_get(node, "private")) ? "a private " : "", text_of(node, "release"),
               address, is_drained ? ", and takes no new jobs" : "");
        control_init(&message, CONTROL_NODE);
        control_set_error(&message, control_call(daemon, &message, &why), why.text);
        check_devices(node, &message);
        check_memlock(node, message.card.verbs_ports > 0);
        check_key(node, &message.card);
    }
    close_fd(&daemon);
    json_decref(nodes);
}

void check_disk(const char *given)
{
    static const char fix[] =
        "give `belay run` a --dir that you can write, with room for --keep + 1 times the job's memory.";
    char directory[PATH_MAX], sizes[2][16];
    struct reason why;
    struct statvfs disk;
    struct sysinfo machine;
    if (absolute_path(given, directory, &why) < 0) {
        report(BROKEN, "disk", fix, "%s", why.text);
        return;
    }
    while (statvfs(directory, &disk) < 0 && errno == ENOENT) /* `belay run` would make the rest */
        strrchr(directory, '/')[strrchr(directory, '/') == directory] = '\0';
    if (access(directory, W_OK | X_OK) < 0 || statvfs(directory, &disk) < 0 || sysinfo(&machine) < 0) {
        report(BROKEN, "disk", fix, "cannot write in %s: %s", directory, errno_text(errno));
        return;
    }
    uint64_t room = disk.f_bavail * disk.f_frsize, memory = machine.totalram * machine.mem_unit;
    report(room < 64 * MIB     ? BROKEN
           : room < 2 * memory ? HAMPERED
                               : FINE,
           "disk", fix, "%s has %s free; this node has %s of memory", directory, format_bytes(room, sizes[0]),
           format_bytes(memory, sizes[1]));
}
