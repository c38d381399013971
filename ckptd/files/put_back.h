/* Putting the job's files back as they were at a checkpoint: reading the logs, planning, and carrying that
 * out. */
#pragma once

#include "ckptd/files/apply.h"
#include "ckptd/files/plan/sharing.h"
#include "ckptd/files/site.h"

enum put_back_purpose {
    FOR_RESTART,
    FOR_REPLAY,    /* of the first rank */
    FOR_MOVE,      /* nothing has happened since, so no log is read */
    FOR_INQUIRY,   /* by a tool, for all nodes at once */
    FOR_LOGS_ONLY, /* the job is running, so only their own soundness can be told */
};

struct put_back {
    /* The caller's. */
    enum put_back_purpose purpose;
    const struct job_site *site;
    const struct manifest *manifest; /* NULL for the job's beginning */
    const struct recipes *recipes;   /* the same */
    uint32_t first_rank, end_rank;
    bool checks_data, is_forced;
    const struct undo_survey *survey; /* as in undo_query */
    size_t surveyed;
    struct doubts doubts;

    struct undo_entries entries;
    struct scratch_sets scratch;
    struct sharing sharing;
    struct plan_request request;
    struct plan plan;
};

/* Changes nothing. Fails if the files cannot be put back, or may not without force. Whatever it returns,
 * put_back_free() must follow. */
int put_back_plan(struct put_back *put_back, struct reason *why);
/* For a replay whose successor has caught up: whether other ranks have kept out of its way. The same must
 * follow. */
int put_back_review(struct put_back *put_back, struct reason *why);

/* The recorder has an epoch. `warn` hears of what an old generation cannot undo. */
int put_back_apply(struct put_back *put_back, const struct applying *applying, void (*warn)(const char *text),
                   struct reason *why);
void put_back_free(struct put_back *put_back);

static inline bool generation_is_old(const struct manifest *manifest)
{
    return manifest->job.generation != 0 && manifest->files.start == 0;
}
