#include "daemon/placement.h"

#include <limits.h>
#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>

int placement_node_of_cpu(uint32_t cpu)
{
    return numa_available() < 0 || cpu > INT_MAX ? -1 : numa_node_of_cpu((int)cpu);
}

void placement_prefer(int memfd, uint64_t length, int node)
{
    void *memory = node < 0 ? MAP_FAILED : mmap(NULL, length, PROT_NONE, MAP_SHARED, memfd, 0);
    if (memory == MAP_FAILED)
        return;
    struct bitmask *nodes = numa_bitmask_setbit(numa_allocate_nodemask(), (unsigned)node);
    mbind(memory, length, MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0);
    numa_free_nodemask(nodes);
    munmap(memory, length);
}
