/* With --local-dir, consecutive nodes form a group, and keep parity of each other's files: see
 * ckptd/store/code.h. */
#pragma once

#include "proto/base/macros.h"

#define CODE_GROUP_LEAST 8 /* unless the job has fewer nodes */
#define CODE_GROUP_MAX (2 * CODE_GROUP_LEAST - 1)
#define CODE_PARITY_MAX 2

struct code_group {
    uint32_t first, size;
    uint32_t parity, data; /* how many of its disks may be lost, and the rest */
};

static inline struct code_group code_group_of(uint32_t node, uint32_t node_count)
{
    uint32_t last_first =
        node_count < CODE_GROUP_LEAST ? 0 : (node_count / CODE_GROUP_LEAST - 1) * CODE_GROUP_LEAST;
    uint32_t first = (uint32_t)min_u64(node - node % CODE_GROUP_LEAST, last_first);
    uint32_t size = first == last_first ? node_count - first : CODE_GROUP_LEAST;
    uint32_t parity = (uint32_t)min_u64(size / 2, CODE_PARITY_MAX);
    return (struct code_group){first, size, parity, size - parity};
}
