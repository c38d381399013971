#include "proto/shm/journal.h"
#include "tools/belay/options/mapping.h"
#include "tools/belay/options/ranks.h"
#include "tools/belay/options/tables.h"

#include <strings.h>

#define BOTH (OF_RUN | OF_RESTART)

#define AUTO_FIRST_MS 60000 /* any, until the job chooses */

static void read_interval(const struct given_option *option)
{
    struct job_settings *settings = &option->launch->given.settings;
    settings->every_ms = AUTO_FIRST_MS;
    if (!(settings->chooses_interval = strcasecmp(option->value, "auto") == 0))
        read_time(option);
}

const struct row own_rows[] = {
    {"-n -np", "N", OF_RUN | IS_REHEARSED | OF_MPIRUN | OF_SRUN, read_ranks,
     .help = "the number of ranks (default: one for each slot, or else each core)"},
    {"--name", "JOB", OF_RUN, read_text, AT(given.name), .help = "its name (default: PROGRAM-PID)"},
    {"--dir", "DIR", OF_RUN, read_text, AT(given.directory),
     .help = "where its checkpoints go: a directory, or s3://BUCKET/PREFIX (default: JOB.belay)"},
    {"--resume", NULL, OF_RUN, read_flag, AT(resumes),
     .help = "carry on from the checkpoint in that directory, or start if there is none"},
    {"--detach", NULL, OF_RUN | OF_RESTART, read_flag, AT(is_detached),
     .help = "return once it runs, and keep its output for `belay attach`"},
    {"--force", NULL, OF_RUN, read_flag, AT(is_forced),
     .help = "with --resume: go on though someone else has changed the job's files"},
    {"--heap-min", "SIZE", OF_RUN | IS_REHEARSED, read_size, AT(given.heap_min), PAGE_BYTES, SIZE_LIMIT,
     "put allocations of at least this size in the shared heap, such as 64K"},
    {"--portable", NULL, OF_RUN | IS_REHEARSED, read_flag, AT(given.is_portable),
     .help = "keep to AVX2, so that the job can restart on an older CPU"},
    {"--trace", "[=FILE]", OF_RUN, read_text, AT(given.trace),
     .help = "record its messages, for ui.perfetto.dev (default: JOB.trace.json)"},

    {"--generation", "G", OF_RESTART, read_number, AT(given.generation), 1, INT32_MAX,
     "restore this one instead"},
    {"--before", "G", OF_RESTART, read_number, AT(given.before), 2, INT32_MAX,
     "restore the newest whole one before this"},
    {"--dry-run", NULL, OF_RESTART, read_flag, AT(given.is_dry),
     .help = "print what would be done to which file, and touch nothing"},
    {"--force", NULL, OF_RESTART, read_flag, AT(is_forced),
     .help = "go on though the job has finished, or someone else has changed its files"},

    {"--after", "TIME", OF_REHEARSE, read_time, AT(given.after_ms), 1, MANIFEST_EVERY_MS_MAX,
     "save it this long after its start (default: 15s; sooner if it ends before that)"},
    {"--stretch", "TIME", OF_REHEARSE, read_time, AT(given.stretch_ms), 1, MANIFEST_EVERY_MS_MAX,
     "let it go on this long before it is killed (default: 30s)"},

    {"--every", "TIME", BOTH, read_interval, AT(given.settings.every_ms), 0, MANIFEST_EVERY_MS_MAX,
     "checkpoint this long after the start, and after each checkpoint: 90s, 10m, 2h, never;\n"
     "or auto, to go by what a checkpoint costs and how often the job fails"},
    {"--mtbf", "TIME", BOTH, read_time, AT(given.settings.mtbf_ms), 1000, MANIFEST_EVERY_MS_MAX,
     "for --every auto: the job's mean time between failures (default: as observed)"},
    {"--buffer", "SIZE", BOTH | IS_REHEARSED, read_size, AT(given.settings.buffer_bytes), MIB, SIZE_LIMIT,
     "how much of a rank's changed memory may be copied, and stored while it runs on\n"
     "(default: under a tenth of its memory, or 64M)"},
    {"--require-checkpoints", NULL, BOTH, read_flag, AT(given.settings.requires_checkpoints),
     .help = "end the job when it has gone two intervals of --every without a checkpoint"},
    {"--keep", "N", BOTH, read_number, AT(given.settings.keep), 1, INT32_MAX,
     "keep the newest N checkpoints (default: 3)"},
    {"--local-dir", "DIR", BOTH | IS_REHEARSED, read_text, AT(given.local_root),
     .help = "write checkpoints first to this directory on each node's own disk, with parity on\n"
             "other nodes, and from there to --dir in the background; or none"},
    {"--bind-to", "WHAT", BOTH | IS_REHEARSED | OF_MPIRUN, read_bind_to,
     .help = "what each rank is bound to: none, hwthread, core, l3cache, numa or socket\n(default: as mpirun "
             "does)"},
    {"--map-by", "WHAT", BOTH | IS_REHEARSED | OF_MPIRUN, read_map_by,
     .help = "how ranks are laid out, as mpirun has it: socket, ppr:2:numa, slot:PE=4"},
    {"--stats", NULL, BOTH | IS_REHEARSED, read_flag, AT(prints_counters),
     .help = "at the end, print the job's traffic by path"},
    {"--hosts --host -H", "A,B:4", BOTH | IS_REHEARSED | OF_MPIRUN, read_hosts, AT(hosts),
     .help = "these hosts; a number after a colon is a host's slots"},
    {"--hostfile --machinefile -f", "FILE", BOTH | IS_REHEARSED | OF_MPIRUN, read_hostfile, AT(hosts),
     .help = "the same from a file, with a line for each: HOST, HOST:4 or HOST slots=4"},
    {"--launcher", "CMD", BOTH | IS_REHEARSED, read_command, AT(launcher),
     .help = "reaches a host, when run as CMD HOST PROGRAM (default: ssh)"},
    {"--driver", "tcp|verbs|libfabric", BOTH | IS_REHEARSED, read_choice, AT(driver), DRIVER_TCP,
     .help = "this network and no other (default: the best that every host has,\n"
             "and TCP between two that cannot meet on it)"},
    {"--node-timeout", "TIME", BOTH | IS_REHEARSED, read_time, AT(node_timeout_ms), NODE_TIMEOUT_MIN_MS,
     NODE_TIMEOUT_MAX_MS, "give a node up when it has been silent this long (default: 30s)"},
    {"--recovery", "none|restart|replay", BOTH, read_choice, AT(given.settings.recovery), RECOVERY_NONE,
     .help = "when a rank or node dies: none (the default) ends the job; restart rolls it back to\n"
             "its last checkpoint; replay brings the dead rank back alone, or else rolls back"},
    {"--margin", "TIME", BOTH, read_time, AT(margin_ms), 1, MANIFEST_EVERY_MS_MAX,
     "in an allocation, stop at a checkpoint this long before the time limit\n"
     "(default: twice the longest checkpoint so far, and 30s)"},
    {"--spare", "A,B", BOTH, read_hosts, AT(spares),
     .help = "hosts to take the place of lost or drained ones"},
    {"--max-restarts", "N", BOTH, read_number, AT(given.settings.restarts_max), 0, INT32_MAX,
     "give up after this many rollbacks (default: 10)"},
    {"--log-max", "SIZE", BOTH, read_size, AT(given.settings.log_bytes), LOG_BYTES_MIN, LOG_BYTES_MAX,
     "the memory for each rank's logs under replay (default: a share of what is free)"},
    {0},
};
