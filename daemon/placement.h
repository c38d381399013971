/* Putting a rank's shared memory on the rank's NUMA node. */
#pragma once

#include <stdint.h>

/* Returns -1 for a CPU that does not exist, or a kernel without NUMA. */
int placement_node_of_cpu(uint32_t cpu);

/* The policy belongs to the memfd, so it holds for whoever touches a page first. A full node overflows to
 * others. */
void placement_prefer(int memfd, uint64_t length, int node);
