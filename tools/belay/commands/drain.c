/* `belay drain`. */
#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/commands/checkpoint.h"
#include "tools/belay/format.h"
#include "tools/belay/query/each_job.h"
#include "tools/belay/query/request.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOTE_MAX 255
#define HOOK_PAUSE SECOND

/* Returns an exit status, which is 0 once the hook has given notice. */
static int await_notice(char *hook)
{
    for (;; clock_nap(HOOK_PAUSE)) {
        pid_t pid;
        int status = 0, error = posix_spawnp(&pid, hook, NULL, NULL, (char *[]){hook, NULL}, environ);
        if (error != 0)
            return complain(1, "cannot run %s: %s", hook, errno_text(error));
        if (waitpid(pid, &status, 0) == pid && status == 0)
            return 0;
    }
}

/* One that must stay is at least saved. */
static int move_or_save(struct job_status *job, uint32_t flags)
{
    struct reason report;
    fail(&report, 0, "job \"%s\" cannot leave: its `belay run` is on this node",
         text_of(job->described, "name"));
    if (!job->has_ranks_here || request_move(&job->request, NULL, &report) < 0) {
        complain(0, "%s", report.text);
        checkpoint_job(job, flags);
        return 1;
    }
    print_column(report.text, 0);
    return putchar('\n') < 0;
}

static int drain(int argc, char **argv)
{
    static const struct option options[] = {{"undo", no_argument, NULL, 'u'},
                                            {"reason", required_argument, NULL, 'r'},
                                            {"move", no_argument, NULL, 'm'},
                                            {"when", required_argument, NULL, 'w'},
                                            HELP_OPTION,
                                            {0}};
    struct control_message message;
    control_init(&message, CONTROL_ADMISSION);
    bool is_draining = true, moves = false;
    char *hook = NULL;
    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        if (option == 'u')
            is_draining = false;
        else if (option == 'm')
            moves = true;
        else if (option == 'w')
            hook = optarg;
        else if (strlen(optarg) > NOTE_MAX)
            usage_error("--reason can have %d bytes", NOTE_MAX);
        else
            copy_text(message.text, sizeof(message.text), optarg);
    }
    no_operand(argc, argv);
    if (moves && !is_draining)
        usage_error("--move does not go with --undo");
    if (hook && await_notice(hook) != 0)
        return 1;
    message.is_draining = is_draining;
    struct reason why;
    int daemon = connect_to_daemon(&why);
    if (daemon < 0 || control_call(daemon, &message, &why) < 0)
        return complain(1, "%s%s", daemon == -ECONNREFUSED ? "there is no daemon to tell: " : "", why.text);
    if (!is_draining)
        return puts("the node takes new jobs") < 0;
    size_t count, failed = moves ? each_job_here(move_or_save, 0, &count) : 0;
    if (moves)
        return failed > 0
                   ? complain(1, "the node takes no new jobs; %zu of %zu could not leave it", failed, count)
                   : puts("the node takes no new jobs, and has no ranks") < 0;
    struct status status = status_take(NULL, STATUS_OF_THIS_NODE);
    printf("the node takes no new jobs; %zu still %s\n", status.count, status.count == 1 ? "runs" : "run");
    status_free(&status);
    return 0;
}

const struct command drain_command = {
    "drain",
    "refuse new jobs on this node, and move its ranks away",
    "Usage: belay drain [--move] [--when HOOK] [--reason TEXT] [--undo]\n"
    "\n"
    "Has this node's daemon refuse new jobs and restarts. Running jobs go on, unless they are moved, or "
    "saved and\n"
    "ended by `belay checkpoint --all --stop`. It lasts across restarts of the daemon, and is for root and "
    "the\n"
    "daemon's admin_group, or for the user of a private daemon.\n"
    "\n"
    "  --move           move each job's ranks to its next --spare host, and save any job that cannot be "
    "moved\n"
    "  --when HOOK      first wait until this program, which is run every second, exits with 0\n"
    "  --reason TEXT    tell this to those who are refused\n"
    "  --undo           take new jobs again\n"
    "\n"
    "Exit status: 0; 1 if there is no daemon, you may not, or a job was not moved; 2 for a bad command "
    "line.\n"
    "\n"
    "Example: belay drain --reason 'new kernel, back at 14:00'\n",
    drain,
};
