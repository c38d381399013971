#include "tools/bench/machine.h"

#include "proto/base/clock.h"
#include "proto/base/macros.h"

#include <hwloc.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define REPEATS 7
#define BOUNCES 20000
#define COPY_BYTES_PER_REPEAT (32 * MIB)

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare_doubles);
    return count == 0 ? NAN : (values[(count - 1) / 2] + values[count / 2]) / 2;
}

int machine_two_cores(int cpus[2])
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) < 0)
        return -1;
    hwloc_topology_set_flags(topology,
                             HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
    int result = hwloc_topology_load(topology);
    for (unsigned i = 0; i < 2 && result == 0; i++) {
        hwloc_obj_t core =
            hwloc_get_obj_by_depth(topology, hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE), i);
        if (core)
            cpus[i] = hwloc_bitmap_first(core->cpuset);
        else
            result = -1;
    }
    hwloc_topology_destroy(topology);
    return result;
}

struct player {
    _Atomic uint64_t *in, *out;
    uint64_t side;
    double seconds[REPEATS];
};

static void *play(void *argument)
{
    struct player *player = argument;
    uint64_t turn = player->side;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        int64_t start = clock_now();
        for (int bounce = 0; bounce < BOUNCES; bounce++, turn += 2) {
            while (atomic_load_explicit(player->in, memory_order_acquire) < turn)
                continue;
            atomic_store_explicit(player->out, turn + 1, memory_order_release);
        }
        player->seconds[repeat] = (double)(clock_now() - start) / SECOND / (2 * BOUNCES);
    }
    return NULL;
}

static int start_on(int cpu, pthread_t *thread, struct player *player)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
    int error = pthread_create(thread, &attributes, play, player);
    pthread_attr_destroy(&attributes);
    return error;
}

double machine_cache_lines(const int cpus[2], unsigned count)
{
    static struct {
        _Alignas(2 * CACHE_LINE) _Atomic uint64_t ball;
    } lines[2];
    _Atomic uint64_t *first = &lines[0].ball, *last = &lines[count - 1].ball;
    *first = 0;
    *last = 0;
    struct player players[] = {{first, last, .side = 0}, {last, first, .side = 1}};
    pthread_t threads[2];
    if (start_on(cpus[0], &threads[0], &players[0]) != 0)
        return NAN;
    bool both = start_on(cpus[1], &threads[1], &players[1]) == 0;
    if (both)
        pthread_join(threads[1], NULL);
    else
        play(&players[1]);
    pthread_join(threads[0], NULL);
    return both ? median(players[0].seconds, REPEATS) : NAN;
}

double machine_memcpy(size_t bytes)
{
    char *block = malloc(2 * bytes);
    if (!block)
        return NAN;
    memset(block, 1, 2 * bytes);
    size_t count = max_u64(COPY_BYTES_PER_REPEAT / bytes, 1);
    double seconds[REPEATS];
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        int64_t start = clock_now();
        for (size_t i = 0; i < count; i++) {
            memcpy(block + i % 2 * bytes, block + (1 - i % 2) * bytes, bytes);
            __asm__ volatile("" : : "r"(block) : "memory");
        }
        seconds[repeat] = (double)(clock_now() - start) / SECOND / (double)count;
    }
    free(block);
    return median(seconds, REPEATS);
}
