/* Reading the undo logs that follow a position, as one sequence of records. */
#pragma once

#include "ckptd/files/base/map.h"
#include "ckptd/files/log/directory.h"
#include "proto/base/text.h"
#include "proto/files/homes.h"

struct read_log {
    struct undo_origin origin;
    const char *path;
    int64_t modified_ns; /* its node lived until about then, if it was changing any file */
    uint32_t next_epoch; /* or 0 */
    bool is_ended;
    bool has_changes;
    bool is_from_here;  /* this host wrote it */
    bool is_superseded; /* a later start began with the files as they are wanted */
    /* Its node died in a burst, and may have made changes about this time whose lazy records are lost. Or 0.
     */
    int64_t torn_at_ns;
};

struct undo_entry {
    struct undo_record record;
    const struct read_log *log;
    const char *path, *second; /* absolute, and where they are now; a link's target is as it was */
    const void *data;          /* but for BLOCKS, which have `data_at` */
    uint64_t data_at;
    uint64_t ticket;
    size_t order;
};

struct surveyed_log {
    struct log_name name;
    uint32_t end_rank;
    uint64_t host;
};

/* The logs that tell of a change, as the one reader of all has found them; or those that concern a node. */
struct undo_survey {
    struct undo_position base; /* logs before it are superseded */
    uint64_t concerns_all;     /* any node may have a changed file in a cache, which only a look renews */
    struct surveyed_log logs[];
};

static inline size_t undo_survey_count(size_t length)
{
    return (length - sizeof(struct undo_survey)) / sizeof(struct surveyed_log);
}

struct undo_query {
    const char *directory;
    struct undo_position from; /* zero for all that there are, which may be none */
    uint32_t generation;       /* that is at that position, or 0 for the job's beginning */
    /* Where the job is now. Its root lies `home_depth` directories above its home. */
    const struct homes *homes;
    const char *home;
    unsigned home_depth;
    /* Of another host's records of its scratch files, only those that concern these ranks are read. */
    uint32_t first_rank, end_rank;
    bool checks_data;
    bool is_running;                  /* so a log that does not exist yet is not missing */
    const struct undo_survey *survey; /* or NULL */
    size_t surveyed;                  /* its logs */
};

struct undo_entries {
    struct undo_entry **list; /* oldest first */
    size_t count;
    struct read_log *logs;
    size_t log_count;
    struct undo_position base;
    struct arena arena;
};

/* For qsort(), of pointers to entries. */
int undo_compare_orders(const void *left, const void *right);

/* Fails if a log is missing or damaged. Whatever it returns, undo_entries_free() must follow. */
int undo_read(const struct undo_query *query, struct undo_entries *entries, struct reason *why);
void undo_entries_free(struct undo_entries *entries);
