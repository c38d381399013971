#include "tools/bench/command.h"

#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char belay[PATH_MAX], kernel[PATH_MAX], native[PATH_MAX], loopback_launcher[128];

int command_prepare(struct reason *why)
{
    char root[PATH_MAX];
    if (install_root(root, sizeof(root), 2) < 0)
        return fail_errno(why, "cannot find the installed tree");
    snprintf(belay, sizeof(belay), "%s/bin/belay", root);
    snprintf(kernel, sizeof(kernel), "%s/lib/belay/belay-bench-mpi", root);
    snprintf(native, sizeof(native), "%s/lib/belay/belay-bench-native", root);
    snprintf(loopback_launcher, sizeof(loopback_launcher),
             "sh -c 'BELAY_SOCKET=@belay-bench-%d-$0 BELAY_INTERFACE=lo exec \"$@\"'", getpid());
    return 0;
}

void command_add(struct command_line *line, const char *const *words)
{
    while (*words && line->count < COMMAND_WORDS_MAX)
        line->words[line->count++] = (char *)*words++;
}

void command_add_number(struct command_line *line, unsigned number)
{
    char *text = line->numbers[line->count % COMMAND_WORDS_MAX];
    snprintf(text, sizeof(line->numbers[0]), "%u", number);
    command_add(line, WORDS(text));
}

/* Nothing, if the value is NULL. */
static void add_option(struct command_line *line, const char *name, const char *value)
{
    if (value)
        command_add(line, WORDS(name, value));
}

void command_add_program(struct command_line *line, enum program program)
{
    command_add(line, WORDS(program == PROGRAM_KERNEL ? kernel : native));
}

void command_add_network(struct command_line *line, const struct bench_network *network, const char *hosts)
{
    add_option(line, "--hosts", hosts);
    add_option(line, "--launcher", network->hosts ? network->launcher : loopback_launcher);
    add_option(line, "--driver", network->hosts ? network->driver : "tcp");
}

void command_start_belay(struct command_line *line, const char *const *words, bool runs_kernel)
{
    command_add(line, WORDS(belay));
    command_add(line, words);
    command_add(line, WORDS(runs_kernel ? kernel : NULL));
}

static void start_local_mpirun(struct command_line *line, enum transport transport, bool crowd)
{
    /* mpirun does not see our affinity, so it is told what it would conclude on a two-core machine. */
    command_add(line, WORDS("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to",
                            crowd ? "none" : "core", "--mca", "mpi_yield_when_idle", crowd ? "1" : "0",
                            "--mca", "pml"));
    if (transport == TRANSPORT_VADER || transport > TRANSPORT_MPIRUN)
        command_add(line, WORDS("ob1", "--mca", "btl", "self,vader"));
    else if (transport == TRANSPORT_MPIRUN)
        command_add(line, WORDS("ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"));
    else
        command_add(line, WORDS("ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
                                "--mca", "btl", "self", "-x", "UCX_TLS=sm,self"));
    if (transport == TRANSPORT_ROMIO)
        command_add(line, WORDS("--mca", "io", "romio321"));
    else if (transport > TRANSPORT_MPIRUN)
        command_add(line, WORDS("--mca", "io", "ompio", "--mca", "fcoll", transport_name(transport)));
}

void command_start_on_one_node(struct command_line *line, enum transport transport, unsigned ranks)
{
    if (transport == TRANSPORT_BELAY)
        command_add(line, WORDS(belay, "run"));
    else
        start_local_mpirun(line, transport, ranks > 2);
    command_add(line, WORDS("-n"));
    command_add_number(line, ranks);
}

void command_start_provider(struct command_line *line)
{
    command_add(line, WORDS("sh", "-c", "eval \"$(\"$0\" env)\" && exec \"$@\"", belay, "mpirun",
                            "--allow-run-as-root", "--bind-to", "core", "-n", "2"));
}

void command_start_ranks(struct command_line *line, const struct bench_network *network,
                         enum transport transport, unsigned ranks)
{
    if (transport == TRANSPORT_BELAY) {
        command_add(line, WORDS(belay, "run", "--stats"));
        if (network)
            command_add_network(line, network, network->hosts ? network->hosts : "a,b");
    } else if (network && network->mpirun) {
        command_add(line, (const char *const *)network->mpirun);
    } else if (network && network->hosts) {
        command_add(line, WORDS("mpirun", "--allow-run-as-root", "--host", network->hosts));
        if (network->launcher)
            command_add(line, WORDS("--mca", "plm_rsh_agent", network->launcher));
    } else {
        start_local_mpirun(line, transport, ranks > 2);
    }
    command_add(line, WORDS("-n"));
    command_add_number(line, ranks);
}

void command_start(struct command_line *line, const struct bench *bench, enum transport transport,
                   unsigned ranks)
{
    command_start_ranks(line, bench->network, transport, ranks);
    command_add(line, WORDS(kernel));
}

int command_spawn(const struct command_line *line, pid_t *pid, struct reason *why)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(why, "cannot make a pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int error = posix_spawnp(pid, line->words[0], &actions, NULL, line->words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error == 0)
        return ends[0];
    close(ends[0]);
    return fail(why, -error, "cannot run %s: %s", line->words[0], errno_text(error));
}

int command_finish(const struct command_line *line, pid_t pid, int fd, char output[COMMAND_OUTPUT_MAX],
                   struct reason *why)
{
    ssize_t length = read_fully(fd, output, COMMAND_OUTPUT_MAX - 1);
    output[length > 0 ? length : 0] = '\0';
    for (char rest[4 * KIB]; read_fully(fd, rest, sizeof(rest)) > 0;)
        continue;
    close(fd);
    int status;
    if (waitpid(pid, &status, 0) == pid && status == 0)
        return 0;
    const char *first_words = output + strspn(output, "-\n");
    return fail(why, -EIO, "%s failed: %.*s", line->words[0], (int)strcspn(first_words, "\n"), first_words);
}

int command_run(const struct command_line *line, char output[COMMAND_OUTPUT_MAX], struct reason *why)
{
    pid_t pid = 0;
    int fd = command_spawn(line, &pid, why);
    return fd < 0 ? fd : command_finish(line, pid, fd, output, why);
}
