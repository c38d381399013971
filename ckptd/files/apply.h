/* Carrying a plan out. Each step goes through the recorder as the job's own changes do, so it can be undone
 * in turn: by the same restart after a kill, or by one from another generation. */
#pragma once

#include "ckptd/files/plan/plan.h"
#include "proto/launch/channel.h"

struct applying {
    const char *directory;
    uint32_t rank;     /* that the changes are put down to */
    bool takes_shared; /* or else only the steps that are this host's */
    struct channel_changes *changes;
    bool is_forced;
};

static inline bool applying_takes(const struct applying *applying, const struct step *step)
{
    return applying->takes_shared || step->flags & STEP_IS_SCRATCH ||
           (applying->is_forced && step->flags & STEP_STANDS_IN);
}

int plan_apply(const struct plan *plan, const struct applying *applying, struct reason *why);
