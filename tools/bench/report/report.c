#include "tools/bench/report/report.h"

#include <stdio.h>

static void print_collectives(const struct bench *bench)
{
    printf("Collectives of %u ranks on two cores, against Open MPI's tuned and libnbc.%s\n",
           bench->collective_ranks,
           bench->collective_ranks == 2 ? " \"machine\" is memcpy's memory traffic." : "");
    bench_print(bench);
    struct speed_ups tuned = bench_speed_ups(bench, PATTERN_BLOCKING);
    struct speed_ups libnbc = bench_speed_ups(bench, PATTERN_NON_BLOCKING);
    printf("Geometric mean: %.2f blocking, %.2f non-blocking. Least: %.2f and %.2f.\n\n", tuned.mean,
           libnbc.mean, tuned.least, libnbc.least);
}

static void print_messages(const struct results *results)
{
    const char *hosts = results->two_nodes.network->hosts;
    if (!hosts) {
        puts("One node. \"machine\" is one cache line between the two cores, or one core's memcpy.");
        bench_print(&results->one_node);
        puts("\nTwo nodes on this machine, against Open MPI's TCP transport.");
    } else {
        printf("Between %s.\n", hosts);
    }
    bench_print(&results->two_nodes);
    printf("\nFor each message over %-9s%15s%11s%17s\n", driver_kind_name(results->costs.driver),
           "work requests", "doorbells", "copies by Belay");
    for (const struct cost *cost = results->costs.list; cost < results->costs.list + COST_COUNT; cost++)
        printf("%-31s%15.2f%11.2f%17.2f\n", cost->name, cost->work_requests, cost->doorbells, cost->copies);
    printf("\n%-31s%15s%11s\n", "In a rank, for 8 B", "belay", "mpirun");
    for (const struct work *work = results->costs.work; work < results->costs.work + WORK_COUNT; work++)
        printf("%-31s%15.0f%11.0f\n", work->name, work->belay, work->mpirun);
    putchar('\n');
}

void print_results(const struct results *results)
{
    if (results->two_nodes.point_count > 0)
        print_messages(results);
    for (size_t i = 0; i < ARRAY_LENGTH(results->collectives); i++)
        if (results->collectives[i].point_count > 0)
            print_collectives(&results->collectives[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(results->files) && results->files[i].point_count > 0; i++) {
        printf("Collective file I/O of %u ranks on two cores. \"machine\" is one plain sequential process.\n",
               results->files[i].collective_ranks);
        bench_print(&results->files[i]);
        putchar('\n');
    }
    if (results->two_nodes.point_count + results->collectives[0].point_count + results->files[0].point_count >
        0)
        printf("Medians of %u interleaved rounds; ratios are taken within a round, and shown with their "
               "quartiles.\n",
               results->two_nodes.rounds);
    bench_print_checkpoints(&results->checkpoints);
    bench_print_duels(&results->recovery);
    bench_print_duels(&results->interfaces);
    bench_print_duels(&results->applications);
    bench_print_duels(&results->watched);
    bench_print_duels(&results->periodic);
    bench_print_scale(&results->scale);
}

static json_t *describe_by_ranks(const struct bench benches[2])
{
    json_t *described = json_array();
    for (const struct bench *bench = benches; bench < benches + 2 && bench->point_count > 0; bench++)
        json_array_append_new(described, json_pack("{si so}", "ranks", bench->collective_ranks, "points",
                                                   bench_describe(bench)));
    return described;
}

json_t *describe_results(const struct results *results)
{
    json_t *costs = json_array();
    for (const struct cost *cost = results->costs.list; cost < results->costs.list + COST_COUNT && cost->name;
         cost++)
        json_array_append_new(costs, json_pack("{ss sf sf sf}", "name", cost->name, "work_requests",
                                               cost->work_requests, "doorbells", cost->doorbells, "copies",
                                               cost->copies));
    json_t *works = json_array();
    for (const struct work *work = results->costs.work; work < results->costs.work + WORK_COUNT && work->name;
         work++)
        json_array_append_new(works, json_pack("{ss so? so?}", "name", work->name, "belay",
                                               json_real(work->belay), "mpirun", json_real(work->mpirun)));
    return json_pack(
        "{si so s{ss so so so} so so so so so so so so so}", "rounds", results->two_nodes.rounds, "points",
        bench_describe(&results->one_node), "network", "driver", driver_kind_name(results->costs.driver),
        "points", bench_describe(&results->two_nodes), "costs", costs, "work", works, "collectives",
        describe_by_ranks(results->collectives), "io", describe_by_ranks(results->files), "checkpoints",
        bench_describe_checkpoints(&results->checkpoints), "recovery",
        bench_describe_duels(&results->recovery), "interfaces", bench_describe_duels(&results->interfaces),
        "applications", bench_describe_duels(&results->applications), "files",
        bench_describe_duels(&results->watched), "periodic", bench_describe_duels(&results->periodic),
        "scale", bench_describe_scale(&results->scale));
}
