/* belay: the command line. */
#include "tools/belay/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

extern const struct command run_command, checkpoint_command, restart_command, attach_command, wait_command,
    cancel_command, migrate_command, rehearse_command, list_command, verify_command, status_command,
    top_command, dump_command, metrics_command, drain_command, doctor_command, env_command, bench_command;

static const struct command *const commands[] = {
    &run_command,    &checkpoint_command, &restart_command,  &attach_command,  &wait_command,
    &cancel_command, &migrate_command,    &rehearse_command, &list_command,    &verify_command,
    &status_command, &top_command,        &dump_command,     &metrics_command, &drain_command,
    &doctor_command, &env_command,        &bench_command,
};

static void print_help(FILE *stream)
{
    fputs("Usage: belay COMMAND [ARGUMENTS]\n\nRuns MPI programs so that they can be saved, killed and "
          "restarted.\n\n",
          stream);
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        fprintf(stream, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`belay COMMAND --help` says more, with its exit statuses. `belay --version` gives the release.\n"
          "\nExample: belay run -n 4 --name melt --dir ck -- lmp -in in.melt\n",
          stream);
}

/* Or the first files that we open would take their numbers, and be written to. */
static void open_missing_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        print_help(argc < 2 ? stderr : stdout);
        return argc < 2 ? EXIT_USAGE : 0;
    }
    if (strcmp(argv[1], "--version") == 0)
        return puts("belay " RELEASE_VERSION) < 0;
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(argv[1], commands[i]->name) == 0) {
            command = commands[i];
            return command->run(argc - 1, argv + 1);
        }
    }
    usage_error("there is no command \"%s\"", argv[1]);
}

int main(int argc, char **argv)
{
    open_missing_standard_streams();
    int status = dispatch(argc, argv);
    return fflush(stdout) == 0 && !ferror(stdout)
               ? status
               : complain(1, "cannot write the output: %s", errno_text(errno));
}
