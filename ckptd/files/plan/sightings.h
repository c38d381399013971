/* A **sighting** is a regular file on the disk, with all that the logs say of it under any name. From it
 * follow what the file was like at the checkpoint, and whether anyone but the job has changed it since. */
#pragma once

#include "ckptd/files/plan/planning.h"

struct sighting {
    struct file_facts facts;
    struct track **tracks; /* oldest first */
    size_t track_count;
    const struct undo_entry **losses;
    size_t loss_count;
    const char *name_then; /* one that it is to get back, or NULL */
    const char *name_now;  /* one that it is to lose, or NULL */
};

/* Finds each object's. */
void sightings_make(struct plan *plan);
void sightings_free(struct plan *plan);
/* NULL if the logs do not know of it. */
struct sighting *sighting_of(const struct plan *plan, const struct file_facts *facts);

/* The oldest record of its size, time and mode. */
const struct undo_entry *sighting_oldest(const struct sighting *sighting);
/* It may be NULL. */
bool sighting_is_mapped(const struct sighting *sighting);
/* Whether a regular file is as the job has left it, with nothing added by others in between. */
bool file_is_the_jobs(const struct plan *plan, const struct file_facts *facts, bool is_scratch);
/* Or has nothing to lose. */
static inline bool holds_only_the_jobs(const struct plan *plan, const struct file_facts *facts,
                                       bool is_scratch)
{
    return !S_ISREG(facts->state.mode) || facts->state.size == 0 || file_is_the_jobs(plan, facts, is_scratch);
}

/* Whether it was made or changed while a node that then died was in a burst. */
bool may_have_lost_records(const struct plan *plan, const struct file_facts *facts, bool is_scratch);
