#include "tools/belay/supervisor/heirs.h"

#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/launch/lease.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/detached.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEIRS 2
#define FENCE_SLACK (3 * SECOND) /* for the heartbeat, which comes once a second */
#define PATIENCE_SLACK_S 30      /* for taking the lock */

static bool has_heirs;
static struct will will;

struct will *will_read(const char *directory)
{
    char path[PATH_MAX];
    struct stat status = {0};
    int fd = open(detached_path(directory, DETACHED_WILL, path), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    bool is_ours = fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
                   (size_t)status.st_size >= sizeof(struct will);
    struct will *found = is_ours ? or_exit(malloc((size_t)status.st_size)) : NULL;
    bool is_whole =
        found && read_fully(fd, found, (size_t)status.st_size) == status.st_size &&
        found->version == CHANNEL_VERSION &&
        (size_t)status.st_size ==
            sizeof(*found) + ((size_t)found->host_count + found->spare_count) * sizeof(struct host);
    close_fd(&fd);
    if (!is_whole)
        free(found);
    return is_whole ? found : NULL;
}

int64_t heirs_fence(uint32_t lease_ms)
{
    return lease_ms * MILLISECOND + FENCE_SLACK;
}

int64_t heirs_wait(uint32_t lease_ms)
{
    return lease_wait(heirs_fence(lease_ms) + lease_ms * MILLISECOND);
}

int heirs_patience_s(const struct launch *launch)
{
    return has_heirs ? (int)(heirs_fence(launch_lease_ms(launch)) / SECOND) + PATIENCE_SLACK_S : 0;
}

static bool stdin_is_empty(const struct launch *launch)
{
    struct stat input, null;
    return launch->programs.has_no_input ||
           (fstat(STDIN_FILENO, &input) == 0 && stat("/dev/null", &null) == 0 && S_ISCHR(input.st_mode) &&
            input.st_rdev == null.st_rdev);
}

int heirs_appoint(const struct launch *launch, struct reason *why)
{
    struct will *last = will_read(launch->directory);
    will = (struct will){CHANNEL_VERSION, .term = last ? last->term : 0,
                         .settled_term = last ? last->settled_term : 0};
    free(last);
    char path[PATH_MAX];
    if (!launch->is_heir) /* which dismisses an earlier job's */
        unlink(detached_path(launch->directory, DETACHED_WILL, path));
    if (launch_lease_ms(launch) == 0)
        return 0;
    const char *obstacle = store_bucket_of(launch->directory) ? "its hosts share no directory"
                           : !stdin_is_empty(launch)
                               ? "its stdin would be lost; give the program a file's name, and `< /dev/null`"
                               : NULL;
    if (obstacle)
        return complain(0, "no other host can take the job over from this one, since %s", obstacle);
    has_heirs = true;
    return lock_fence(heirs_fence(launch_lease_ms(launch)), why);
}

int heirs_update_will(const struct launch *launch, enum will_news news, struct reason *why)
{
    if (!has_heirs)
        return 0;
    if (news == WILL_NEW_START) {
        int64_t newest = store_newest(launch->directory, why);
        if (newest < 0)
            return (int)newest;
        will.newest_generation = (uint32_t)newest;
        will.term++;
        will.recoveries = launch->recoveries;
        will.job = launch->manifest.job;
        will.is_forced = launch->is_forced;
        will.lease_ms = launch_lease_ms(launch);
        will.site = launch->site;
        copy_text(will.trace, sizeof(will.trace), launch->manifest.settings.trace);
    } else {
        will.settled_term = will.term;
    }
    will.host_count = (uint32_t)launch->hosts.count;
    will.spare_count = (uint32_t)launch->spares.count;
    struct bytes whole = {0};
    bytes_append(&whole, &will, sizeof(will));
    bytes_append(&whole, launch->hosts.list, will.host_count * sizeof(struct host));
    bytes_append(&whole, launch->spares.list, will.spare_count * sizeof(struct host));
    int error = detached_write(launch->directory, DETACHED_WILL, whole.data, whole.end, why);
    free(whole.data);
    return error;
}

static bool is_elsewhere(const struct launch *launch, const struct node *node)
{
    return launch->has_own_launcher || !host_is_this_machine(&node->host);
}

void heirs_describe(const struct launch *launch, const struct node *node, struct bytes *strings)
{
    if (!has_heirs || !is_elsewhere(launch, node))
        return;
    unsigned later = 0; /* the last hosts are the least likely to be the supervisor's */
    for (const struct node *other = node + 1; other < nodes_visitor() && later < HEIRS; other++)
        later += is_elsewhere(launch, other);
    if (later == HEIRS)
        return;
    char setting[PATH_MAX + 32];
    snprintf(setting, sizeof(setting), ENV_HEIR "=%u:%s", will.term, launch->directory);
    bytes_append(strings, setting, strlen(setting) + 1);
    bytes_append(strings, launch->command_line.data, launch->command_line.end);
}
