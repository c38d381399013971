/* What `belay run` or `belay restart` has been asked to start. */
#pragma once

#include "proto/image/manifest.h"
#include "proto/launch/channel.h"
#include "proto/launch/transcript.h"
#include "tools/belay/scheduler/hosts.h"

#include <stdlib.h>

/* A launcher that cannot carry the nodes' channels, so that they call back. */
struct task_starter {
    /* Adds the words of a command that runs one task on each of the first few hosts, and returns how many. */
    size_t (*command)(const struct host *hosts, size_t count, struct words *words);
    const char *secret_variable; /* one that the tasks have; NULL if they get our environment */
    const char *address;         /* ours, as they know it; NULL if Slurm tells them */
    uint16_t ports[2];           /* the range to listen in, or zeros */
};

struct launch {
    struct manifest manifest; /* the job, its command, its settings, and the parts of its last generation. A
                                 size of 0 is one for each slot. */
    char directory[PATH_MAX];
    bool has_made_directory;
    struct job_site site;
    bool resumes;
    bool is_detached, is_heir;
    struct {
        char *data;
        size_t end;
    } command_line; /* as strings, from the command's name on */
    bool puts_back; /* the files, as they were at the job's beginning; a restart always does */
    bool is_forced;
    uint32_t forced_generation; /* that this start began with */
    char local_root[PATH_MAX];  /* or "" */
    bool gathers;               /* see channel_start */
    int lock;                   /* -1 until the directory is first needed */
    struct programs programs;
    uint32_t per_node;    /* ranks, in the place of slots; or 0 */
    bool is_spread;       /* every node gets its part of the ranks, though the first has slots for more */
    bool keeps_to_slots;  /* more ranks are refused */
    const char *dealt_by; /* an option that would deal ranks to nodes in turn, or NULL */
    bool reports_bindings;
    bool has_cpu_shares; /* the scheduler has given each rank several */
    bool prints_counters;
    uint32_t older;       /* the generation to try if this one proves damaged, or 0 */
    uint32_t first_start; /* see channel_start */
    uint32_t recoveries;  /* rollbacks so far */

    struct hosts hosts; /* none for this machine alone */
    struct hosts spares;
    char **launcher;
    const struct task_starter *starter; /* in its place, or NULL */
    bool is_launcher_for_others;        /* a scheduler's, which is not needed for this machine */
    bool has_own_launcher;              /* without one, this machine is reached directly */
    const char *launcher_name;          /* for messages */
    int64_t margin_ms;                  /* before a time limit; or 0 */
    enum driver_kind driver;
    int64_t node_timeout_ms;
    uint32_t fan_out; /* of the tree of relays */

    /* Options that count only at the first start, or only if they were given. */
    struct {
        const char *name, *directory, *local_root;
        const char *trace; /* empty for the default */
        struct job_settings settings;
        bool is_portable, is_dry;
        uint64_t heap_min;
        uint32_t generation, before;
        int64_t after_ms, stretch_ms;
        bool is_srun, counts_cores;
        uint32_t nodes_min, nodes_max;
        const char *node_list;
    } given;
};

/* 0 if the job's nodes have no lease. */
static inline uint32_t launch_lease_ms(const struct launch *launch)
{
    return launch->manifest.settings.recovery != RECOVERY_NONE && launch->hosts.count > 0
               ? (uint32_t)launch->node_timeout_ms
               : 0;
}

/* It ends by going back to the job's beginning, so it keeps every log. */
static inline bool is_rehearsal(void)
{
    return getenv(ENV_TRANSCRIPTS);
}

/* Whether it may come to be started again from its beginning. */
static inline bool launch_records_from_start(const struct launch *launch)
{
    return launch->resumes || launch->manifest.settings.recovery != RECOVERY_NONE || is_rehearsal();
}

static inline bool launch_puts_back(const struct launch *launch)
{
    return launch->puts_back || launch->manifest.job.flags & JOB_RESTORED;
}
