/* `belay bench`: its options, and choosing what to measure. */
#include "tools/belay/options/row.h"
#include "tools/bench/report/report.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define ROUNDS_DEFAULT 15
#define CROWD_BYTES 4096
#define COLLECTIVE_CROWD_RANKS 8
#define FILE_CROWD_RANKS 4

static void show_progress(unsigned round, unsigned rounds)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "round %u of %u\r", round + 1, rounds);
}

static void choose_collectives(struct bench *bench)
{
    static const char *const names[][4] = {{"barrier", "allreduce", "bcast", "alltoall"},
                                           {"ibarrier", "iallreduce", "ibcast", "ialltoall"}};
    static const char *const overlaps[] = {"iallreduce overlap", "ibcast overlap", "ialltoall overlap"};
    static const char *const kernels[] = {"double sum", "int max", "complex product", "2int maxloc"};
    static const uint32_t sizes[] = {8, 64 * KIB, 16 * MIB};
    for (unsigned form = 0; form < 2; form++) {
        bench_add_point(bench, PATTERN_BLOCKING + form, 0)->name = names[form][0];
        for (size_t i = 1; i < ARRAY_LENGTH(names[form]); i++)
            for (size_t size = 0; size < ARRAY_LENGTH(sizes); size++)
                bench_add_point(bench, PATTERN_BLOCKING + form, sizes[size])->name = names[form][i];
    }
    for (size_t i = 0; i < ARRAY_LENGTH(overlaps) && bench->collective_ranks == 2; i++)
        bench_add_point(bench, PATTERN_OVERLAP, 16 * MIB)->name = overlaps[i];
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(kernels) && bench->collective_ranks == 2; i++)
        bench_add_point(bench, PATTERN_KERNEL, i % 2 ? 128 * MIB : 64 * KIB)->name = kernels[i / 2];
}

static void choose_files(struct bench *bench)
{
    static const char *const names[] = {"write 64 B pieces", "write 4 KiB pieces", "write subarray",
                                        "write blocks",      "read 64 B pieces",   "read 4 KiB pieces",
                                        "read subarray",     "read blocks"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        bench_add_point(bench, PATTERN_FILE, BENCH_FILE_BYTES / (i % 4 == 0 ? 4 : 1))->name = names[i];
}

static void choose_points(struct bench *bench, bool sweep)
{
    bench_add_point(bench, PATTERN_STREAM, 8);
    for (uint32_t bytes = 8; bytes <= (sweep ? 64 : 16) * MIB; bytes *= 2)
        if (sweep || bytes == 8 || bytes == 4 * KIB || bytes == 64 * KIB || bytes == MIB || bytes == 16 * MIB)
            bench_add_point(bench, PATTERN_ONE_WAY, bytes);
    if (!sweep && !bench->network)
        bench_add_point(bench, PATTERN_CROWD, CROWD_BYTES);
}

static int measure(struct bench *bench, bool sweep, struct reason *why)
{
    if (bench->directory)
        choose_files(bench);
    else if (bench->collective_ranks)
        choose_collectives(bench);
    else
        choose_points(bench, sweep);
    int error = bench_run(bench, show_progress, why);
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++)
        if (bench->absent[transport].text[0] != '\0')
            complain(0, "%s is left out: %s", transport_name(transport), bench->absent[transport].text);
    return error;
}

static int measure_messages(struct results *results, bool sweep, struct reason *why)
{
    int error = results->two_nodes.network->hosts ? 0 : measure(&results->one_node, sweep, why);
    if (error < 0 || (error = measure(&results->two_nodes, sweep, why)) < 0)
        return error;
    return costs_count(&results->two_nodes, &results->costs, why);
}

/* With two ranks, and with more. */
static int measure_by_ranks(struct bench benches[2], unsigned rounds, const char *directory,
                            struct reason *why)
{
    int error = 0;
    for (size_t i = 0; i < 2 && error == 0; i++) {
        benches[i].collective_ranks = i == 0 ? 2 : directory ? FILE_CROWD_RANKS : COLLECTIVE_CROWD_RANKS;
        benches[i].rounds = rounds;
        benches[i].directory = directory;
        error = measure(&benches[i], false, why);
    }
    return error;
}

enum part {
    PART_MESSAGES = 1,
    PART_COLLECTIVES = 2,
    PART_IO = 4,
    PART_CHECKPOINTS = 8,
    PART_RECOVERY = 16,
    PART_INTERFACES = 32,
    /* These run only when asked for. */
    PART_APPLICATIONS = 64,
    PART_SCALE = 128,
    PART_FILES = 256,
    PART_PERIODIC = 512,
};

static unsigned choose_parts(const char *only, bool sweep, bool has_hosts)
{
    static const char *const names[] = {"messages",   "collectives",  "io",    "checkpoints", "recovery",
                                        "interfaces", "applications", "scale", "files",       "periodic"};
    if (!only)
        return sweep || has_hosts ? PART_MESSAGES : PART_APPLICATIONS - 1;
    unsigned parts = 0;
    for (unsigned i = 0; i < ARRAY_LENGTH(names); i++)
        parts |= strcasecmp(only, names[i]) == 0 ? 1U << i : 0;
    if (parts == 0)
        usage_error("--only is \"messages\", \"collectives\", \"io\", \"checkpoints\", \"recovery\", "
                    "\"interfaces\", \"applications\", \"scale\", \"files\" or \"periodic\", and not \"%s\"",
                    only);
    if (parts != PART_MESSAGES &&
        ((has_hosts && parts != PART_SCALE) || (sweep && parts != PART_CHECKPOINTS)))
        usage_error("--hosts is for messages or scale, and --sweep for messages or checkpoints");
    return parts;
}

static void check_network(const struct bench_network *network, unsigned parts)
{
    static struct hosts hosts;
    struct reason why;
    if (!network->hosts && (network->launcher || network->driver || network->mpirun))
        usage_error("--launcher, --driver and --mpirun need --hosts");
    if (network->hosts && hosts_add_list(&hosts, network->hosts, &why) < 0)
        usage_error("--hosts: %s", why.text);
    if (network->hosts && parts == PART_SCALE && hosts.count < SCALE_NODES_MAX)
        usage_error("--only scale needs %d hosts, or none", SCALE_NODES_MAX);
    if (network->hosts && parts != PART_SCALE && (hosts.count != 2 || hosts.list[0].slots > 1))
        usage_error("--hosts must name two hosts, for one rank each, and is \"%s\"", network->hosts);
}

/* As a path that holds in any directory. */
static const char *program_option(const char *name)
{
    const char *path = realpath(optarg, NULL);
    if (!path || access(path, X_OK) < 0)
        usage_error("%s: cannot run \"%s\": %s", name, optarg, errno_text(errno));
    return path;
}

static int measure_parts(struct results *results, unsigned parts, bool sweep, const char *directory,
                         struct reason *why)
{
    unsigned rounds = results->one_node.rounds;
    bool has_failed =
        (parts & PART_MESSAGES && measure_messages(results, sweep, why) < 0) ||
        (parts & PART_COLLECTIVES && measure_by_ranks(results->collectives, rounds, NULL, why) < 0) ||
        (parts & PART_IO && measure_by_ranks(results->files, rounds, directory, why) < 0) ||
        (parts & PART_CHECKPOINTS &&
         bench_checkpoints(&results->checkpoints, directory, rounds, sweep, why) < 0) ||
        (parts & PART_RECOVERY &&
         duels_run(recovery_duels, directory, rounds, &results->recovery, why) < 0) ||
        (parts & PART_INTERFACES &&
         duels_run(interface_duels, directory, rounds, &results->interfaces, why) < 0) ||
        (parts & PART_APPLICATIONS &&
         duels_run(application_duels, directory, rounds, &results->applications, why) < 0) ||
        (parts & PART_FILES && duels_run(file_duels, directory, rounds, &results->watched, why) < 0) ||
        (parts & PART_PERIODIC &&
         duels_run(periodic_duels, directory, rounds, &results->periodic, why) < 0) ||
        (parts & PART_SCALE &&
         bench_scale(&results->scale, results->two_nodes.network, directory, rounds, why) < 0);
    return has_failed ? -1 : 0;
}

static int run_bench(int argc, char **argv)
{
    static const struct option options[] = {
        {"rounds", required_argument, NULL, 'r'},
        {"sweep", no_argument, NULL, 's'},
        {"only", required_argument, NULL, 'o'},
        {"dir", required_argument, NULL, 'd'},
        {"json", no_argument, NULL, 'j'},
        {"hosts", required_argument, NULL, 'H'},
        {"launcher", required_argument, NULL, 'L'},
        {"driver", required_argument, NULL, 'D'},
        {"mpirun", required_argument, NULL, 'M'},
        {"against", required_argument, NULL, 'a'},
        HELP_OPTION,
        {0},
    };
    static struct bench_network network;
    static struct results results = {
        .recovery.title = "Message logging. The death is of one of 4 ranks with 256 MiB each.",
        .interfaces.title = "Other interfaces, the shared heap, and long queues.",
        .applications.title = "Applications on two ranks.",
        .watched.title = "Using files after a checkpoint.",
        .periodic.title = "A job of two ranks, by its --every."};
    unsigned rounds = ROUNDS_DEFAULT;
    bool sweep = false, as_json = false, has_other = false;
    const char *only = NULL, *directory = getenv("TMPDIR");
    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        if (option == 'r')
            rounds = number_option("--rounds", 1, BENCH_ROUNDS_MAX);
        else if (option == 'o' || option == 'd')
            *(option == 'o' ? &only : &directory) = optarg;
        else if (option == 'a')
            file_duels_against(program_option("--against"));
        else if (option == 'M')
            network.mpirun = parse_command("--mpirun", optarg);
        else if (option == 'H' || option == 'L' || option == 'D')
            *(option == 'H' ? &network.hosts : option == 'L' ? &network.launcher : &network.driver) = optarg;
        sweep |= option == 's';
        as_json |= option == 'j';
        has_other |= option == 'a';
    }
    if (optind < argc)
        usage_error("unexpected argument \"%s\"", argv[optind]);
    directory = directory ? directory : P_tmpdir;
    unsigned parts = choose_parts(only, sweep, network.hosts != NULL);
    check_network(&network, parts);
    if (has_other && parts != PART_FILES)
        usage_error("--against needs --only files");
    if (parts & (PART_IO | PART_CHECKPOINTS) && access(directory, W_OK | X_OK) < 0)
        return complain(1, "cannot write in \"%s\": %s; choose another --dir", directory, errno_text(errno));
    results.one_node.rounds = results.two_nodes.rounds = rounds;
    results.two_nodes.network = &network;
    struct reason why;
    if (measure_parts(&results, parts, sweep, directory, &why) < 0)
        return complain(1, "%s", why.text);
    if (as_json)
        print_json(describe_results(&results));
    else
        print_results(&results);
    return 0;
}

const struct command bench_command = {
    "bench",
    "compare Belay's speed with Open MPI's own transports",
    "Usage: belay bench [--rounds N] [--only PART] [--dir DIR] [--sweep] [--json] [--hosts A,B [OPTIONS]]\n"
    "\n"
    "Runs one MPI program over Belay and over Open MPI's own transports, in interleaved rounds: on one node\n"
    "against vader and UCX, and between two nodes on this machine against TCP. Then it compares\n"
    "collectives with Open MPI's tuned and libnbc, and collective file I/O with its dynamic_gen2, vulcan\n"
    "and ROMIO, and times checkpoints, recovery and the other interfaces.\n"
    "It needs two idle cores, mpirun, and 5 GiB of memory and of disk.\n"
    "\n"
    "  --rounds N        how many (default: 15, and at most 7 of checkpoints and 5 of scale)\n"
    "  --only PART       messages, collectives, io, checkpoints, recovery or interfaces; or one that runs\n"
    "                    only when asked for: applications (LAMMPS, GROMACS, hpcc), scale (256 ranks,\n"
    "                    64 nodes), files (the cost of being able to put them back), or periodic\n"
    "                    (LAMMPS with a checkpoint every 10 s)\n"
    "  --against BELAY   for files: compare with the same runs under this `belay`, such as another\n"
    "                    release's (default: with runs that are never saved)\n"
    "  --dir DIR         where it writes (default: $TMPDIR, or /tmp)\n"
    "  --sweep           every power of two from 8 B to 64 MiB, in place of the usual points;\n"
    "                    for checkpoints, 0.4, 1 and 4 GiB a rank, which needs four times the room\n"
    "  --hosts A,B       measure between these two hosts instead, against whatever mpirun uses there;\n"
    "                    for scale, 64 hosts on this machine, such as network namespaces\n"
    "  --launcher CMD    as for `belay run`; mpirun gets it too\n"
    "  --driver NAME     as for `belay run`\n"
    "  --mpirun CMD      the site's way to start one rank on each, to which -n 2 PROGRAM is added\n"
    "                    (default: mpirun --host A,B)\n"
    "\n"
    "Exit status: 0; 1 if a run fails; 2 for a bad command line.\n"
    "\n"
    "Example: belay bench --rounds 5\n",
    run_bench,
};
