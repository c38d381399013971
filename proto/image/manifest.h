/* A generation's manifest: JSON that lists its files with their checksums. docs/formats.md describes it. */
#pragma once

#include "proto/control/control.h"
#include "proto/files/homes.h"
#include "proto/image/binding.h"
#include "proto/image/ties.h"

#include <xxhash.h>

#define MANIFEST_VERSION 3
#define MANIFEST_VERSION_OLDEST 2
#define MANIFEST_BYTES_MAX (256 * MIB)
#define MANIFEST_EVERY_MS_MAX (366 * 86400000LL)
#define PART_NAME_MAX 32
#define TAG_MAX 128
#define CONTAINER_MAX 8192
#define CHECKSUM_TEXT 33 /* XXH3-128 in hexadecimal, with the NUL */

struct manifest_part {
    uint64_t bytes;
    char name[PART_NAME_MAX];      /* within the generation's directory, or that of the packs */
    char checksum[CHECKSUM_TEXT];  /* empty for a pack, whose chunks have their own */
    uint64_t used_bytes;           /* of a pack, by this generation */
    uint32_t first_rank, end_rank; /* no other rank needs it */
    uint64_t host;                 /* of a list of scratch files, or 0 */
};

enum recovery_kind {
    RECOVERY_NONE,
    RECOVERY_RESTART,
    RECOVERY_REPLAY,
    RECOVERY_KINDS,
};

/* What a restart takes over from the job's last start. */
struct job_settings {
    uint32_t keep;
    int64_t every_ms;      /* or 0 */
    bool chooses_interval; /* so `every_ms` is its last choice */
    int64_t mtbf_ms;       /* or 0 to go by the job's history */
    uint64_t buffer_bytes; /* or 0 for the default */
    enum recovery_kind recovery;
    uint32_t restarts_max;
    uint64_t log_bytes;   /* or 0 for the default */
    char trace[PATH_MAX]; /* or "" */
    bool requires_checkpoints;
    struct binding_policy binding;
    char tag[TAG_MAX]; /* the pattern that goes before each line of output */
    /* The command that runs a program in the job's container, as strings. An empty one ends them. */
    char container[CONTAINER_MAX];
};

#define RESTARTS_MAX_DEFAULT 10

/* Where the job and its files were. It is all zero in a manifest of version 2, which has no undo logs. */
struct job_files {
    char directory[PATH_MAX]; /* of its checkpoints */
    char home[PATH_MAX];      /* where it was started */
    struct homes homes;
    uint64_t root_identity; /* of that directory, which a move keeps and a copy does not */
    uint32_t start, epoch;  /* the generation's position in the logs */
};

/* Where it is now. */
struct job_site {
    struct job_files files; /* `start` is this one */
    uint32_t home_depth;    /* below the root */
    bool has_moved;         /* its root has, with the checkpoints */
    bool is_original_busy;  /* it is running, or has run on since the copy was made */
    /* If these checkpoints are a copy, and the job that they are of is still there: its directory. Else
     * empty. */
    char original[PATH_MAX];
};

/* Over all of the job's starts. */
struct job_history {
    int64_t run_ms;
    int64_t failures;
    int64_t cost_ms;  /* what a checkpoint has lately cost it, or 0 */
    bool has_stopped; /* at this checkpoint, so a restart from it follows no failure */
};

struct manifest {
    struct control_job job; /* id, name, size, epoch and generation */
    int64_t created;        /* seconds since 1970 */
    char command[1024];     /* for display only: escaped, and cut to fit */
    char arguments_checksum[CHECKSUM_TEXT];
    struct job_settings settings;
    int64_t longest_commit_ms; /* of the job's so far, or 0 */
    struct job_history history;
    size_t part_count;
    struct manifest_part *parts;
    /* With --local-dir: where nodes have copies of files that may not have reached the job's directory. */
    char copies_root[PATH_MAX];
    uint64_t start; /* the layout's */
    struct job_files files;
    struct rank_ties ties;
};

const char *recovery_name(enum recovery_kind kind);
/* In any letter case. RECOVERY_KINDS for what is not one. */
enum recovery_kind recovery_named(const char *name);

void checksum_to_text(XXH128_hash_t checksum, char text[CHECKSUM_TEXT]);

/* Returns JSON that the caller frees, or NULL for lack of memory. */
char *manifest_format(const struct manifest *manifest);
int manifest_parse(const char *text, size_t length, struct manifest *manifest, struct reason *why);
void manifest_free(struct manifest *manifest);
