/* What a job keeps under --local-dir: for each start and node, a directory with the newest generation's files
 * of that node, and its parity for others. It is laid out as the job's directory is, but has no manifest. */
#pragma once

#include "ckptd/store/mirror.h"

/* Makes it. */
int local_open(char directory[PATH_MAX], const char *root, uint64_t job, uint64_t start, uint32_t node,
               struct reason *why);
/* Removes what is older than this generation and of no use to it, and the directories of the job's other
 * starts. */
void local_sweep(const char *directory, const struct manifest *manifest);
void local_remove(const char *directory);

enum gathering {
    GATHER_SMALL_FILES,
    GATHER_PACKS,
    GATHER_PARITY,
};

/* Copies to the job's directory what that lacks of the generation, and this machine has. */
int local_gather(const struct mirror *mirror, const struct manifest *manifest, enum gathering what,
                 struct reason *why);
/* Gives one of its packs a name in another directory too. Returns whether this machine has it, on that disk.
 */
bool local_link(const char *directory, const struct manifest *manifest, const struct manifest_part *pack);
