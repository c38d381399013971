/* What `belay run` or `belay restart` has been asked to start. */
#pragma once

#include "proto/channel.h"
#include "proto/manifest.h"
#include "tools/belay/hosts.h"

struct launch {
    struct manifest
        manifest; /* the job, its command and its settings; no parts. A size of 0 is one for each slot. */
    char directory[PATH_MAX];
    char local_root[PATH_MAX]; /* or "" */
    bool has_local_option;
    bool gathers;     /* see channel_start */
    int lock;         /* -1 until the directory is first needed */
    char **arguments; /* empty on a restart */
    enum binding binding;
    bool prints_counters;
    struct job_settings given; /* on the command line */
    uint32_t older;            /* the generation to try if this one proves damaged, or 0 */
    uint32_t recoveries;       /* rollbacks so far */

    struct hosts hosts; /* none for this machine alone */
    struct hosts spares;
    char **launcher;
    const char *launcher_name; /* for messages */
    int64_t margin_ms;         /* before a time limit; or 0 */
    enum driver_kind driver;
    uint32_t node_timeout_ms;
};
