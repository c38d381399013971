/* `belay migrate`. */
#include "tools/belay/cli.h"
#include "tools/belay/format.h"
#include "tools/belay/query/job_status.h"
#include "tools/belay/query/request.h"
#include "tools/belay/scheduler/hosts.h"

#include <errno.h>
#include <stdlib.h>

static void read_host(const char *option, char name[NODE_NAME_MAX])
{
    struct hosts hosts = {0};
    struct reason why;
    if (hosts_add_list(&hosts, optarg, &why) < 0)
        usage_error("%s: %s", option, why.text);
    if (hosts.count != 1 || hosts.list[0].has_slots)
        usage_error("%s takes one host, with no slots", option);
    copy_text(name, NODE_NAME_MAX, hosts.list[0].name);
    free(hosts.list);
}

static int migrate(int argc, char **argv)
{
    static const struct option options[] = {
        {"from", required_argument, NULL, 'f'}, {"to", required_argument, NULL, 't'}, HELP_OPTION, {0}};
    struct inquiry_hosts hosts = {0};
    for (int option; (option = next_option(argc, argv, "", options)) != -1;)
        read_host(option == 'f' ? "--from" : "--to", option == 'f' ? hosts.from : hosts.to);
    const char *job = only_operand(argc, argv, "job", false);
    if (hosts.from[0] == '\0')
        usage_error("--from must name the host that the job is to leave");
    struct control_message request;
    struct reason report;
    init_request(&request, CONTROL_INQUIRY, job);
    int error = request_move(&request, &hosts, &report);
    if (error < 0)
        return error == -ESRCH ? no_such_job(job) : complain(1, "%s", report.text);
    print_column(report.text, 0);
    return putchar('\n') < 0;
}

const struct command migrate_command = {
    "migrate",
    "move a running job's ranks from one host to another",
    "Usage: belay migrate JOB --from HOST [--to HOST]\n"
    "\n"
    "Moves all of a job's ranks on one host to another, and returns when they run there. Their memory is "
    "copied\n"
    "while the job runs, and it stands still only for the rest. Its other ranks keep their processes. If the "
    "move\n"
    "fails, the job runs on where it was. JOB is a name or a checkpoint directory.\n"
    "\n"
    "  --from HOST    one of the job's hosts\n"
    "  --to HOST      one that the job does not have yet (default: its next --spare)\n"
    "\n"
    "Exit status: 0; 1 if the job was not moved; 2 for a bad command line.\n"
    "\n"
    "Example: belay migrate melt --from n3 --to n9\n",
    migrate,
};
