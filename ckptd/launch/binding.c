#include "ckptd/launch/binding.h"

#include "ckptd/launch/job.h"

#include <errno.h>
#include <hwloc.h>

static hwloc_topology_t topology;
static int depth;
static unsigned places; /* 0 if ranks are not bound */

int binding_plan(struct reason *why)
{
    if (hwloc_topology_init(&topology) < 0 ||
        hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM |
                                               HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING) < 0 ||
        hwloc_topology_load(topology) < 0)
        return fail_errno(why, "hwloc cannot read this machine's topology");
    int core_depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    unsigned cores = hwloc_get_nbobjs_by_depth(topology, core_depth);
    struct control_job *description = &job.description;
    if (description->size == 0)
        description->size = (uint32_t)min_u64(cores, JOB_RANKS_MAX);

    enum binding binding = job.binding;
    if (binding == BINDING_DEFAULT)
        binding = description->size > cores ? BINDING_NONE
                  : description->size <= 2  ? BINDING_CORE
                                            : BINDING_SOCKET;
    depth = binding == BINDING_CORE ? core_depth : hwloc_get_type_or_above_depth(topology, HWLOC_OBJ_PACKAGE);
    places = binding == BINDING_NONE ? 0 : hwloc_get_nbobjs_by_depth(topology, depth);
    if (description->size > (unsigned)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU))
        description->flags |= JOB_CROWDED;
    return 0;
}

void binding_apply(uint32_t rank)
{
    if (places > 0)
        hwloc_set_cpubind(topology, hwloc_get_obj_by_depth(topology, depth, rank % places)->cpuset,
                          HWLOC_CPUBIND_THREAD);
}
