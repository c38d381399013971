/* What must hold, whatever fails. Each of these ends the simulation if it does not. */
#pragma once

#include "tests/simulation/cluster.h"

#define PARTS_EACH 3 /* its recipes, its pack, and one that it builds on */

/* No two starts of the job act at once. */
void checks_set_acting(struct ckptd *ckptd, bool is_acting);

/* A generation is committed only when all nodes have stored the same attempt. */
void checks_make_parts(const struct ckptd *ckptd, struct manifest_part parts[PARTS_EACH]);
void checks_before_commit(const struct manifest *manifest);
void checks_after_commit(const struct manifest *manifest);
/* A start goes on from the last that was, and each node gets that generation's parts for all its ranks. */
void checks_on_start(const struct ckptd *ckptd);
void checks_on_told_of_commit(const struct ckptd *ckptd);
