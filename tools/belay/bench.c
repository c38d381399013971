/* `belay bench`: choosing the points, and showing the results. */
#include "tools/belay/options.h"
#include "tools/bench/costs.h"

#include <math.h>
#include <unistd.h>

#define ROUNDS_DEFAULT 15
#define CROWD_BYTES 4096

/* How a point is shown: as a time, or as a rate of `amount` for each unit of time. */
struct measure {
    char name[48];
    const char *unit;
    double amount; /* 0 for a time */
};

static struct measure measure_of(const struct point *point)
{
    struct measure measure = {.unit = "us"};
    char size[16];
    bool in_mib = point->bytes >= MIB, in_kib = point->bytes >= KIB;
    snprintf(size, sizeof(size), "%lu %s",
             point->bytes / (in_mib   ? MIB
                             : in_kib ? KIB
                                      : 1),
             in_mib   ? "MiB"
             : in_kib ? "KiB"
                      : "B");
    if (point->pattern == PATTERN_STREAM)
        measure = (struct measure){.unit = "M/s", .amount = 1e-6};
    else if (point->pattern == PATTERN_ONE_WAY && point->bytes >= 64 * KIB)
        measure = (struct measure){.unit = "GB/s", .amount = point->bytes * 1e-9};
    if (point->pattern == PATTERN_CROWD)
        snprintf(measure.name, sizeof(measure.name), "%d ranks on 2 cores", BENCH_CROWD_RANKS);
    else
        snprintf(measure.name, sizeof(measure.name), "%s %s", size,
                 point->pattern == PATTERN_STREAM ? "message rate"
                 : measure.amount > 0             ? "bandwidth"
                                                  : "latency");
    return measure;
}

static double value_of(const struct bench *bench, const struct point *point, enum transport transport)
{
    double seconds = bench_median_seconds(bench, point, transport);
    double amount = measure_of(point).amount;
    return amount > 0 ? amount / seconds : seconds * 1e6;
}

static struct spread ratio_of(const struct bench *bench, const struct point *point)
{
    struct spread time = bench_time_ratio(bench, point);
    return measure_of(point).amount > 0 ? (struct spread){1 / time.high, 1 / time.median, 1 / time.low}
                                        : time;
}

static void print_table(const struct bench *bench)
{
    printf("%-22s%-6s", "", "");
    for (enum transport transport = 0; transport <= TRANSPORT_MACHINE; transport++)
        if (bench_uses(bench, transport))
            printf("%9s", transport_name(transport));
    printf("   belay / %s\n", bench->network ? "mpirun" : "better peer");
    for (size_t i = 0; i < bench->point_count; i++) {
        const struct point *point = &bench->points[i];
        struct measure measure = measure_of(point);
        printf("%-22s%-6s", measure.name, measure.unit);
        for (enum transport transport = 0; transport <= TRANSPORT_MACHINE; transport++) {
            double value = value_of(bench, point, transport);
            if (!bench_uses(bench, transport))
                continue;
            if (isnan(value))
                printf("%9s", "-");
            else
                printf("%9.*f", value < 1 ? 3 : value < 100 ? 2 : 0, value);
        }
        struct spread ratio = ratio_of(bench, point);
        if (!isnan(ratio.median))
            printf("   %.2f (%.2f to %.2f)", ratio.median, ratio.low, ratio.high);
        putchar('\n');
    }
}

static json_t *json_measured(double value)
{
    return isnan(value) ? json_null() : json_real(value);
}

static json_t *describe(const struct bench *bench)
{
    json_t *points = json_array();
    for (size_t i = 0; i < bench->point_count; i++) {
        const struct point *point = &bench->points[i];
        struct measure measure = measure_of(point);
        struct spread ratio = ratio_of(bench, point);
        json_t *described = json_pack("{ss ss so s[oo]}", "name", measure.name, "unit", measure.unit, "ratio",
                                      json_measured(ratio.median), "ratio_quartiles",
                                      json_measured(ratio.low), json_measured(ratio.high));
        for (enum transport transport = 0; transport <= TRANSPORT_MACHINE; transport++)
            if (bench_uses(bench, transport))
                json_object_set_new(described, transport_name(transport),
                                    json_measured(value_of(bench, point, transport)));
        json_array_append_new(points, described);
    }
    return points;
}

static void show_progress(unsigned round, unsigned rounds)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "round %u of %u\r", round + 1, rounds);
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

struct results {
    struct bench one_node, two_nodes;
    struct cost costs[COST_COUNT];
    bool is_rdma;
};

static const char *driver_of(const struct results *results)
{
    return driver_kind_name(results->is_rdma ? DRIVER_VERBS : DRIVER_TCP);
}

static void print_results(const struct results *results)
{
    const char *hosts = results->two_nodes.network->hosts;
    if (!hosts) {
        puts("One node. \"machine\" is one cache line between the two cores, or one core's memcpy.");
        print_table(&results->one_node);
        puts("\nTwo nodes on this machine, against Open MPI's TCP transport.");
    } else {
        printf("Between %s.\n", hosts);
    }
    print_table(&results->two_nodes);
    printf("\nFor each message over %-6s%15s%11s%17s\n", driver_of(results), "work requests", "doorbells",
           "copies by Belay");
    for (const struct cost *cost = results->costs; cost < results->costs + COST_COUNT; cost++)
        printf("%-28s%15.2f%11.2f%17.2f\n", cost->name, cost->work_requests, cost->doorbells, cost->copies);
    printf("\nMedians of %u interleaved rounds; ratios are taken within a round, and shown with their "
           "quartiles.\n",
           results->two_nodes.rounds);
}

static json_t *describe_results(const struct results *results)
{
    json_t *costs = json_array();
    for (const struct cost *cost = results->costs; cost < results->costs + COST_COUNT; cost++)
        json_array_append_new(costs, json_pack("{ss sf sf sf}", "name", cost->name, "work_requests",
                                               cost->work_requests, "doorbells", cost->doorbells, "copies",
                                               cost->copies));
    return json_pack("{si so s{ss so so}}", "rounds", results->two_nodes.rounds, "points",
                     describe(&results->one_node), "network", "driver", driver_of(results), "points",
                     describe(&results->two_nodes), "costs", costs);
}

static int measure(struct bench *bench, bool sweep, struct reason *why)
{
    choose_points(bench, sweep);
    int error = bench_run(bench, show_progress, why);
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++)
        if (bench->absent[transport].text[0] != '\0')
            complain(0, "%s is left out: %s", transport_name(transport), bench->absent[transport].text);
    return error;
}

static void check_network(const struct bench_network *network)
{
    static struct hosts hosts;
    struct reason why;
    if (!network->hosts && (network->launcher || network->driver || network->mpirun))
        usage_error("--launcher, --driver and --mpirun need --hosts");
    if (network->hosts && hosts_add_list(&hosts, network->hosts, &why) < 0)
        usage_error("--hosts: %s", why.text);
    if (network->hosts && (hosts.count != 2 || hosts.list[0].slots > 1))
        usage_error("--hosts must name two hosts, for one rank each, and is \"%s\"", network->hosts);
}

static int run_bench(int argc, char **argv)
{
    static const struct option options[] = {
        {"rounds", required_argument, NULL, 'r'},
        {"sweep", no_argument, NULL, 's'},
        {"json", no_argument, NULL, 'j'},
        {"hosts", required_argument, NULL, 'H'},
        {"launcher", required_argument, NULL, 'L'},
        {"driver", required_argument, NULL, 'D'},
        {"mpirun", required_argument, NULL, 'M'},
        HELP_OPTION,
        {0},
    };
    static struct bench_network network;
    static struct results results;
    unsigned rounds = ROUNDS_DEFAULT;
    bool sweep = false, as_json = false;
    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        if (option == 'r')
            rounds = number_option("--rounds", 1, BENCH_ROUNDS_MAX);
        else if (option == 'M')
            network.mpirun = parse_command("--mpirun", optarg);
        else if (option == 'H' || option == 'L' || option == 'D')
            *(option == 'H' ? &network.hosts : option == 'L' ? &network.launcher : &network.driver) = optarg;
        sweep |= option == 's';
        as_json |= option == 'j';
    }
    if (optind < argc)
        usage_error("unexpected argument \"%s\"", argv[optind]);
    check_network(&network);
    results.one_node.rounds = results.two_nodes.rounds = rounds;
    results.two_nodes.network = &network;
    struct reason why;
    if ((!network.hosts && measure(&results.one_node, sweep, &why) < 0) ||
        measure(&results.two_nodes, sweep, &why) < 0 ||
        costs_count(&results.two_nodes, results.costs, &results.is_rdma, &why) < 0)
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
    "Usage: belay bench [--rounds N] [--sweep] [--json] [--hosts A,B [OPTIONS]]\n"
    "\n"
    "Runs one MPI program over Belay and over Open MPI's own transports, in interleaved rounds: on one node\n"
    "against vader and UCX, and between two nodes on this machine against TCP. It needs two idle cores and "
    "mpirun.\n"
    "\n"
    "  --rounds N        how many (default: 15)\n"
    "  --sweep           every power of two from 8 B to 64 MiB, in place of the usual points\n"
    "  --hosts A,B       measure between these two hosts instead, against whatever mpirun uses there\n"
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
