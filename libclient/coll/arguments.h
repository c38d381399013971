/* Checking a caller's description of a collective. */
#pragma once

#include "libclient/coll/algorithms.h"

/* What can be told from the arguments. */
struct extent {
    size_t bytes;   /* of this member's largest buffer, or about that */
    bool is_shared; /* every member comes to the same `bytes` */
};

/* Returns NULL, or what is wrong. It sets `reducer` for a reduction. `remote` has no members except on a
 * bridge. */
const char *arguments_check(const struct belay_collective *call, const struct team *all,
                            const struct team *remote, struct reducer *reducer, struct extent *extent);
