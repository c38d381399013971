#include "ckptd/ranks/binding.h"

#include "ckptd/job.h"
#include "ckptd/ranks/cpu_sets.h"
#include "ckptd/ranks/table.h"
#include "proto/base/io.h"

#include <errno.h>
#include <xxhash.h>

static hwloc_topology_t topology;
static uint32_t ranks_before, machine_ranks;
static hwloc_cpuset_t *sets; /* from the first rank on */

int binding_describe_node(struct channel_hello *hello, struct reason *why)
{
    if (hwloc_topology_init(&topology) < 0 ||
        hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM |
                                               HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING) < 0 ||
        hwloc_topology_load(topology) < 0)
        return fail_errno(why, "hwloc cannot read this machine's topology");
    for (enum cpu_object object = OBJECT_HWTHREAD; object <= OBJECT_NODE; object++)
        hello->objects[object] = cpu_sets_count(topology, object);
    struct {
        char boot[64];
        char cpus[1024];
    } place = {0};
    read_text_file("/proc/sys/kernel/random/boot_id", place.boot, sizeof(place.boot));
    hwloc_bitmap_list_snprintf(place.cpus, sizeof(place.cpus), hwloc_topology_get_topology_cpuset(topology));
    hello->machine = XXH3_64bits(&place, sizeof(place));
    return 0;
}

uint32_t binding_index_of(uint32_t rank)
{
    return ranks_before + rank - job.first_rank;
}

uint32_t binding_machine_ranks(void)
{
    return machine_ranks;
}

uint32_t binding_spare_cores(void)
{
    return (uint32_t)max_u64(cpu_sets_count(topology, OBJECT_CORE), machine_ranks) - machine_ranks;
}

static void report(uint32_t rank, hwloc_const_cpuset_t cpus)
{
    struct reason text;
    hwloc_bitmap_list_snprintf(text.text, sizeof(text.text), cpus);
    fail(&text, 0, "rank %u is bound to CPUs %s", rank, text.text);
    notify(text.text);
}

void binding_plan(const struct channel_start *start, const struct channel_place *place)
{
    ranks_before = place->machine_ranks_before;
    machine_ranks = place->machine_ranks;
    sets = must_allocate(job.end_rank - job.first_rank, sizeof(void *));
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++) {
        hwloc_cpuset_t cpus = sets[rank - job.first_rank] = hwloc_bitmap_alloc();
        cpu_sets_choose(topology, start->binding, binding_index_of(rank), machine_ranks, job.description.size,
                        cpus);
        if (start->reports_bindings)
            report(rank, cpus);
    }
    uint32_t cpus = cpu_sets_count(topology, OBJECT_HWTHREAD);
    if (machine_ranks > cpus)
        job.description.flags |= JOB_CROWDED;
    if (job.layout->node_count > 1 && machine_ranks + place->machine_nodes > cpus)
        job.description.flags |= JOB_FULL;
}

void binding_apply(uint32_t rank)
{
    hwloc_set_cpubind(topology, sets[rank - job.first_rank], HWLOC_CPUBIND_THREAD);
}

uint32_t binding_list(uint32_t rank, uint16_t *cpus, uint32_t capacity)
{
    hwloc_const_cpuset_t set =
        rank == NO_RANK ? hwloc_topology_get_topology_cpuset(topology) : sets[rank - job.first_rank];
    uint32_t count = 0;
    for (hwloc_obj_t cpu = NULL; count < capacity && (cpu = hwloc_get_next_obj_inside_cpuset_by_type(
                                                          topology, set, HWLOC_OBJ_PU, cpu));)
        cpus[count++] = (uint16_t)cpu->os_index;
    return count;
}
