#include "tools/belay/resume.h"

#include "ckptd/store/store.h"
#include "proto/base/io.h"
#include "tools/belay/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FINISHED "finished"

void resume_note_arguments(struct launch *launch)
{
    XXH128_hash_t checksum = {0};
    for (char **argument = launch->arguments; *argument; argument++)
        checksum = XXH3_128bits_withSeed(*argument, strlen(*argument), checksum.low64 + 1);
    checksum_to_text(checksum, launch->manifest.arguments_checksum);
}

static const char *mark_of(const struct launch *launch)
{
    static char path[PATH_MAX + sizeof(FINISHED)];
    snprintf(path, sizeof(path), "%s/" FINISHED, launch->directory);
    return path;
}

int resume_set_finished(const struct launch *launch, bool is_finished, struct reason *why)
{
    if (launch->lock < 0)
        return 0;
    if (!is_finished)
        return unlink(mark_of(launch)) < 0 && errno != ENOENT
                   ? fail_errno(why, "cannot remove %s", mark_of(launch))
                   : 0;
    int fd = open(mark_of(launch), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int error = fd < 0 || dprintf(fd, "%s\n", launch->manifest.arguments_checksum) < 0 || fsync(fd) < 0
                    ? fail_errno(why, "the job has finished, but %s cannot be written", mark_of(launch))
                    : 0;
    close_fd(&fd);
    return error < 0 ? error : store_sync_directory(launch->directory, why);
}

static int refuse_change(const struct launch *launch, const char *what, struct reason *why)
{
    return fail(why, -EINVAL,
                "--resume: %s holds %s; give the same program, arguments and -n, or another --dir",
                launch->directory, what);
}

static int carry_on(struct launch *launch, struct reason *why)
{
    const struct manifest given = launch->manifest, *saved = &launch->manifest;
    store_trust_only_own_files();
    int error = recovery_choose_generation(launch, 0, INT32_MAX, why);
    if (error < 0)
        return error;
    struct reason other;
    fail(&other, 0, "a job of %u ranks that runs \"%.800s\"", saved->job.size, saved->command);
    bool is_same = saved->arguments_checksum[0] != '\0'
                       ? strcmp(saved->arguments_checksum, given.arguments_checksum) == 0
                       : strcmp(saved->command, given.command) == 0;
    return is_same && (given.job.size == 0 || given.job.size == saved->job.size)
               ? RESUME_FROM_CHECKPOINT
               : refuse_change(launch, other.text, why);
}

int resume_decide(struct launch *launch, struct reason *why)
{
    if ((launch->lock = store_lock(launch->directory, why)) < 0)
        return launch->lock;
    char finished[2 * CHECKSUM_TEXT];
    if (read_text_file(mark_of(launch), finished, sizeof(finished)) >= 0) {
        finished[strcspn(finished, "\r\n")] = '\0';
        return finished[0] == '\0' || strcmp(finished, launch->manifest.arguments_checksum) == 0
                   ? RESUME_FINISHED
                   : refuse_change(launch, "another job, which has finished", why);
    }
    uint32_t *generations;
    ssize_t count = store_list(launch->directory, &generations, why);
    free(generations);
    if (count != 0)
        return count < 0 ? (int)count : carry_on(launch, why);
    if (store_has_lost_manifests(launch->directory))
        return fail(
            why, -EBADMSG,
            "--resume: %s has had checkpoints, and their manifests are gone; remove it to begin afresh",
            launch->directory);
    close_fd(&launch->lock);
    return RESUME_AFRESH;
}
