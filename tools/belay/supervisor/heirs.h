/* Heirs take a detached job with --recovery over if its supervisor is lost.
 *
 * At each start of the job, the ckptds of two other hosts each run the user's command again, as an heir. It
 * only watches the directory's lock. When that has been silent, the heir takes it, and waits until the
 * supervisor and the nodes' leases must be over. It then rolls the job back, as its supervisor.
 * tests/models/heirs.pml checks that two never act at once.
 */
#pragma once

#include "tools/belay/supervisor/node_channel.h"

#define ENV_HEIR "BELAY_HEIR" /* its term, a colon, and the directory */

/* What an heir needs beyond the command line. The hosts follow, and then the spares. */
struct will {
    uint32_t version;      /* CHANNEL_VERSION */
    uint32_t term;         /* counts the starts in this directory */
    uint32_t settled_term; /* the last whose heirs are all there, so that earlier ones can go */
    uint32_t recoveries;
    struct control_job job;
    uint32_t newest_generation; /* in the directory, when the job was at its own */
    uint32_t is_forced, lease_ms;
    uint32_t host_count, spare_count;
    struct job_site site;
    char trace[PATH_MAX];
};

/* NULL if there is none that this release can read. The caller frees it. */
struct will *will_read(const char *directory);
/* For how long a supervisor outlives its last sight of the lock, and how long an heir waits once it has that.
 */
int64_t heirs_fence(uint32_t lease_ms);
int64_t heirs_wait(uint32_t lease_ms);

/* Decides whether the job has any. If not, the rest do nothing. */
int heirs_appoint(const struct launch *launch, struct reason *why);
int heirs_patience_s(const struct launch *launch);

enum will_news {
    WILL_NEW_START,
    WILL_RUNNING, /* also for a change of hosts */
};

int heirs_update_will(const struct launch *launch, enum will_news news, struct reason *why);
/* Appends the strings of a channel_setup's `heir_bytes`, if this node is to start one. */
void heirs_describe(const struct launch *launch, const struct node *node, struct bytes *strings);
