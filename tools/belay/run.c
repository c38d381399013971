/* `belay run` and `belay restart`, up to the point where the job starts. */
#include "ckptd/store/store.h"

#include "proto/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

#define KEEP_DEFAULT 3

#define SHARED_OPTIONS                                                               \
    {"every", required_argument, NULL, 'e'}, {"keep", required_argument, NULL, 'k'}, \
        {"bind-to", required_argument, NULL, 'b'}, {"stats", no_argument, NULL, 's'}, HELP_OPTION

#define SHARED_HELP                                                                                       \
    "  --every TIME      checkpoint this long after the start, and after each checkpoint: 90s, 10m, 2h, " \
    "never\n"                                                                                             \
    "  --keep N          keep the newest N checkpoints (default: 3)\n"                                    \
    "  --bind-to WHAT    core, socket or none (default: as mpirun does)\n"                                \
    "  --stats           at the end, print the job's traffic by path\n"

/* In milliseconds; 0 for never. */
static int64_t parse_interval(const char *text)
{
    static const struct {
        const char *name;
        double milliseconds;
    } units[] = {{"", 1e3},   {"ms", 1},     {"s", 1e3},    {"sec", 1e3},
                 {"m", 60e3}, {"min", 60e3}, {"h", 3600e3}, {"d", 86400e3}};
    if (strcasecmp(text, "never") == 0)
        return 0;
    char *unit;
    double amount = strtod(text, &unit);
    unit += strspn(unit, " ");
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        double milliseconds = amount * units[i].milliseconds;
        if (strcasecmp(unit, units[i].name) == 0 && milliseconds >= 1 &&
            milliseconds <= (double)MANIFEST_EVERY_MS_MAX)
            return (int64_t)milliseconds;
    }
    usage_error("--every must be a time from 1ms to 366d, such as 90s, 10m or 2h, and is \"%s\"", text);
}

static enum binding parse_binding(const char *text)
{
    static const char *const names[] = {
        [BINDING_NONE] = "none", [BINDING_CORE] = "core", [BINDING_SOCKET] = "socket"};
    for (enum binding binding = BINDING_NONE; binding <= BINDING_SOCKET; binding++)
        if (strcasecmp(text, names[binding]) == 0)
            return binding;
    usage_error("--bind-to must be core, socket or none, and is \"%s\"", text);
}

static void apply_shared_option(struct launch *launch, int option)
{
    if (option == 'e')
        launch->manifest.every_ms = parse_interval(optarg);
    else if (option == 'k')
        launch->manifest.keep = number_option("--keep", 1, INT32_MAX);
    else if (option == 'b')
        launch->binding = parse_binding(optarg);
    else
        launch->prints_counters = true;
}

static void describe_command(struct launch *launch)
{
    char line[sizeof(launch->manifest.command)] = "";
    for (char **argument = launch->arguments; *argument; argument++)
        snprintf(line + strlen(line), sizeof(line) - strlen(line), "%s%s",
                 argument == launch->arguments ? "" : " ", *argument);
    escape_text(launch->manifest.command, sizeof(launch->manifest.command), line);
}

static void name_job(struct launch *launch, const char *name)
{
    struct reason why;
    char *chosen = launch->manifest.job.name;
    if (name && job_name_validate(name, &why) < 0)
        usage_error("%s", why.text);
    if (name) {
        copy_text(chosen, JOB_NAME_MAX, name);
        return;
    }
    char program[64];
    escape_text(program, sizeof(program), basename(launch->arguments[0]));
    snprintf(chosen, JOB_NAME_MAX, "%s-%d", program, getpid());
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"np", required_argument, NULL, 'n'},
        {"name", required_argument, NULL, 'N'},
        {"dir", required_argument, NULL, 'd'},
        SHARED_OPTIONS,
        {0},
    };
    static struct launch launch = {.lock = -1, .manifest = {.job.epoch = 1, .keep = KEEP_DEFAULT}};
    struct control_job *job = &launch.manifest.job;
    const char *name = NULL, *directory = NULL;
    for (int option; (option = next_option(argc, argv, "+n:", options)) != -1;) {
        if (option == 'n' && strcmp(optarg, "p") == 0 && optind < argc) /* mpirun's -np */
            optarg = argv[optind++];
        if (option == 'n')
            job->size = number_option("-n", 1, JOB_RANKS_MAX);
        else if (option == 'N')
            name = optarg;
        else if (option == 'd')
            directory = optarg;
        else
            apply_shared_option(&launch, option);
    }
    if (optind == argc)
        usage_error("`belay run` needs a program");
    if (directory && *directory == '\0')
        usage_error("--dir is empty");
    launch.arguments = argv + optind;
    name_job(&launch, name);
    describe_command(&launch);
    if (getrandom(&job->id, sizeof(job->id), 0) != sizeof(job->id))
        return complain(EXIT_NOT_STARTED, "cannot draw the job's id: %s", errno_text(errno));

    char default_directory[JOB_NAME_MAX + 8];
    snprintf(default_directory, sizeof(default_directory), "%s.belay", job->name);
    struct reason why;
    int error = absolute_path(directory ? directory : default_directory, launch.directory, &why);
    /* A directory that nobody asked for is made at the first checkpoint. Any other is tried now, and not in a
     * day. */
    if (error == 0 && (directory || launch.manifest.every_ms > 0 || access(launch.directory, F_OK) == 0))
        error = launch_claim_directory(&launch, &why);
    return error < 0 ? complain(EXIT_NOT_STARTED, "%s", why.text) : supervise(&launch);
}

static int load_generation(struct launch *launch, uint32_t generation, struct reason *why)
{
    int error = store_read_manifest(launch->directory, generation, &launch->manifest, why);
    if (error == 0) {
        error = store_verify(launch->directory, &launch->manifest, why);
        manifest_free(&launch->manifest);
    }
    return error < 0 ? fail(why, error, "checkpoint %u cannot be used: %s", generation, why->text) : 0;
}

/* Loads the one that is `wanted`, or for 0 the newest that is whole. */
static int choose_generation(struct launch *launch, uint32_t wanted, struct reason *why)
{
    uint32_t *generations;
    ssize_t count = store_list(launch->directory, &generations, why);
    int error = count < 0 ? (int)count
                : wanted  ? fail(why, -ENOENT, "%s has no checkpoint %u; `belay list` shows what it has",
                                 launch->directory, wanted)
                          : fail(why, -ENOENT, "%s holds no checkpoint", launch->directory);
    for (ssize_t i = count - 1; i >= 0 && error < 0; i--) {
        if (wanted != 0 && generations[i] != wanted)
            continue;
        error = load_generation(launch, generations[i], why);
        /* One from a newer release is not damaged, and going back past it would lose its work. */
        if (error == -EPROTO)
            break;
        if (error < 0 && wanted == 0 && i > 0)
            complain(0, "%s. Trying checkpoint %u.", why->text, generations[i - 1]);
    }
    free(generations);
    return error;
}

static int open_store(struct launch *launch, const char *directory, struct reason *why)
{
    uint32_t *generations = NULL;
    ssize_t count = absolute_path(directory, launch->directory, why);
    if (count == 0)
        count = store_list(launch->directory, &generations, why);
    free(generations);
    if (count <= 0)
        return count < 0 ? (int)count : fail(why, -ENOENT, "%s holds no checkpoint", launch->directory);
    launch->lock = store_lock(launch->directory, why);
    return launch->lock < 0 ? launch->lock : 0;
}

static int restart(int argc, char **argv)
{
    static const struct option options[] = {
        {"generation", required_argument, NULL, 'g'}, SHARED_OPTIONS, {0}};
    static char *no_arguments[] = {NULL};
    static struct launch launch = {.manifest.every_ms = -1, .arguments = no_arguments};
    uint32_t generation = 0;
    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        if (option == 'g')
            generation = number_option("--generation", 1, INT32_MAX);
        else
            apply_shared_option(&launch, option);
    }
    struct manifest given = launch.manifest;
    struct reason why;
    if (open_store(&launch, only_operand(argc, argv, "directory", false), &why) < 0 ||
        choose_generation(&launch, generation, &why) < 0)
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    if (given.keep != 0)
        launch.manifest.keep = given.keep;
    if (given.every_ms >= 0)
        launch.manifest.every_ms = given.every_ms;
    store_sweep(launch.directory);
    launch.manifest.job.flags = JOB_RESTORED;
    launch.manifest.job.epoch++;
    return supervise(&launch);
}

const struct command run_command = {
    "run",
    "run an MPI program, as mpirun does",
    "Usage: belay run [OPTIONS] [--] PROGRAM [ARGUMENTS]\n"
    "\n"
    "Runs a job in the foreground, carries its stdio, and exits with its status.\n"
    "\n"
    "  -n N              the number of ranks (default: one for each core)\n"
    "  --name JOB        its name (default: PROGRAM-PID)\n"
    "  --dir DIR         where its checkpoints go (default: JOB.belay)\n" SHARED_HELP "\n"
    "Example: belay run -n 4 --name melt --dir ck -- lmp -in in.melt\n",
    run,
};

const struct command restart_command = {
    "restart",
    "bring a job back from a checkpoint",
    "Usage: belay restart [OPTIONS] DIR\n"
    "\n"
    "Restores the newest whole checkpoint in DIR, and then behaves as `belay run` does.\n"
    "The job keeps its --every and --keep, unless they are given again.\n"
    "\n"
    "  --generation G    restore this one instead\n" SHARED_HELP "\n"
    "Example: belay restart ck\n",
    restart,
};
