#include "tools/belay/recovery/resume.h"

#include "ckptd/store/store.h"
#include "tools/belay/recovery/rollback.h"
#include "tools/belay/supervisor/directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void resume_note_arguments(struct launch *launch)
{
    XXH128_hash_t checksum = {0};
    for (const char *word = launch->manifest.settings.container; *word != '\0'; word += strlen(word) + 1)
        checksum = XXH3_128bits_withSeed(word, strlen(word), checksum.low64 + 1);
    const struct programs *programs = &launch->programs;
    for (const struct program *program = programs->list; program < programs->list + programs->count;
         program++) {
        /* Only what tells one command from another: the job's size is compared by itself. */
        checksum.low64 += programs->count > 1 ? program->size : 0;
        for (size_t i = 0; i < program->arguments.count; i++)
            checksum = XXH3_128bits_withSeed(program->arguments.list[i], strlen(program->arguments.list[i]),
                                             checksum.low64 + 1);
        if (program->directory)
            checksum =
                XXH3_128bits_withSeed(program->directory, strlen(program->directory), checksum.low64 + 2);
    }
    checksum_to_text(checksum, launch->manifest.arguments_checksum);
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
    int error = rollback_choose_generation(launch, 0, INT32_MAX, why);
    if (error < 0)
        return error;
    struct reason other;
    fail(&other, 0, "a job of %u ranks that runs \"%.800s\"", saved->job.size, saved->command);
    bool is_same = strcmp(saved->arguments_checksum, given.arguments_checksum) == 0;
    return is_same && (given.job.size == 0 || given.job.size == saved->job.size)
               ? RESUME_FROM_CHECKPOINT
               : refuse_change(launch, other.text, why);
}

int resume_decide(struct launch *launch, struct reason *why)
{
    char finished[CHECKSUM_TEXT];
    int error = directory_lock(launch, why);
    if (error < 0)
        return error;
    if (directory_is_finished(launch->directory, finished))
        return strcmp(finished, launch->manifest.arguments_checksum) == 0
                   ? RESUME_FINISHED
                   : refuse_change(launch, "another job, which has finished", why);
    int64_t newest = store_newest(launch->directory, why);
    if (newest != 0)
        return newest < 0 ? (int)newest : carry_on(launch, why);
    if (store_has_lost_manifests(launch->directory))
        return fail(
            why, -EBADMSG,
            "--resume: %s has had checkpoints, and their manifests are gone; remove it to begin afresh",
            launch->directory);
    return RESUME_AFRESH;
}
