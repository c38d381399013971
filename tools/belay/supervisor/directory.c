#include "tools/belay/supervisor/directory.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/bucket/bucket_lock.h"
#include "ckptd/bucket/objects.h"
#include "ckptd/files/log/directory.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "proto/base/environment.h"
#include "proto/base/io.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/supervisor/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *locked;
static bool has_waited;

static const char *path_in(const char *directory, const char *name)
{
    static char path[PATH_MAX + 32];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    return path;
}

static void on_waiting(const char *holder)
{
    has_waited = true;
    complain(0, "%s holds %s; waiting a moment, in case it is ending", holder, job_directory_name(locked));
}

/* Its ckptds then kill the ranks. */
static void on_lost(void)
{
    complain(0, "another job has taken %s, since this one was silent for too long",
             job_directory_name(locked));
    terminal_settle();
    _exit(EXIT_NOT_STARTED);
}

static int lock_bucket(struct reason *why)
{
    int error = bucket_lock_take(locked, on_waiting, on_lost, why);
    if (error < 0)
        return error;
    atexit(bucket_lock_release);
    objects_abort_uploads(locked);
    return bucket_pull(locked, why);
}

static void unlock(struct launch *launch)
{
    bucket_lock_release();
    lock_release();
    close_fd(&launch->lock);
}

int directory_lock(struct launch *launch, struct reason *why)
{
    if (launch->lock >= 0)
        return has_waited;
    locked = launch->directory;
    has_waited = lock_is_held(locked);
    launch->has_made_directory = access(locked, F_OK) < 0;
    if ((launch->lock = lock_take(locked, on_waiting, why)) < 0)
        return launch->lock;
    lock_keep(locked, 0, on_lost);
    atexit(lock_release);
    int error = store_bucket_of(locked) ? lock_bucket(why) : 0;
    if (error < 0)
        unlock(launch);
    return error < 0 ? error : has_waited;
}

static int push_mark(const struct launch *launch, const char *name, struct reason *why)
{
    return store_bucket_of(launch->directory) ? bucket_push_mark(launch->directory, name, why) : 0;
}

static int write_mark(const struct launch *launch, const char *name, const char *text, struct reason *why)
{
    char path[PATH_MAX + 32];
    copy_text(path, sizeof(path), path_in(launch->directory, name));
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int error = fd < 0 || dprintf(fd, "%s\n", text) < 0 || fsync(fd) < 0
                    ? fail_errno(why, "cannot write %s", path)
                    : 0;
    close_fd(&fd);
    return error < 0 || (error = store_sync_directory(dirname(path), why)) < 0 ? error
                                                                               : push_mark(launch, name, why);
}

/* A job that was cut off before its first checkpoint begins again with its files as they were. */
static int take_up_beginning(struct launch *launch, struct reason *why)
{
    char own[3 * PATH_MAX], found[sizeof(own)];
    snprintf(own, sizeof(own), "%s\n%s\n%s", launch->manifest.arguments_checksum, launch->site.files.home,
             launch->directory);
    ssize_t length = read_text_file(path_in(launch->directory, MARK_BEGINNING), found, sizeof(found));
    launch->puts_back =
        launch->resumes && length == (ssize_t)strlen(own) + 1 && memcmp(found, own, strlen(own)) == 0;
    if (launch->puts_back)
        return 0;
    undo_prune(launch->directory, UNDO_ALL);
    if (!launch->resumes)
        return push_mark(launch, MARK_BEGINNING, why);
    mkdir(path_in(launch->directory, UNDO_DIRECTORY), 0700);
    int error = store_sync_directory(launch->directory, why);
    return error < 0 ? error : write_mark(launch, MARK_BEGINNING, own, why);
}

int directory_claim(struct launch *launch, struct reason *why)
{
    int64_t result = directory_lock(launch, why);
    if (result >= 0 && (result = store_newest(launch->directory, why)) > 0)
        result =
            fail(why, -EEXIST,
                 "%s holds another run's checkpoints; `belay restart` it, remove it, or give another --dir",
                 job_directory_name(launch->directory));
    if (result == 0 && (result = directory_clear_finished(launch, why)) == 0)
        result = take_up_beginning(launch, why);
    if (result < 0)
        unlock(launch);
    return (int)result;
}

bool directory_is_finished(const char *directory, char checksum[CHECKSUM_TEXT])
{
    bool is_finished = read_text_file(path_in(directory, MARK_FINISHED), checksum, CHECKSUM_TEXT) >= 0;
    checksum[is_finished ? strcspn(checksum, "\r\n") : 0] = '\0';
    return is_finished;
}

int directory_clear_finished(const struct launch *launch, struct reason *why)
{
    const char *path = path_in(launch->directory, MARK_FINISHED);
    if (unlink(path) < 0)
        return errno == ENOENT ? 0 : fail_errno(why, "cannot remove %s", path);
    int error = store_sync_directory(launch->directory, why);
    return error < 0 ? error : push_mark(launch, MARK_FINISHED, why);
}

/* A directory that nobody asked for, and that has served only for logs. */
static bool remove_if_unused(const struct launch *launch)
{
    if (launch->given.directory || !launch->has_made_directory || launch->manifest.settings.every_ms > 0 ||
        access(path_in(launch->directory, DISPLACED_DIRECTORY), F_OK) == 0)
        return false;
    unlink(path_in(launch->directory, STORE_LOCK));
    return rmdir(launch->directory) == 0;
}

int directory_leave(const struct launch *launch, int status, bool may_begin_again, struct reason *why)
{
    if (launch->lock < 0 || is_rehearsal())
        return 0;
    bool has_none = store_newest(launch->directory, why) == 0;
    if (has_none && !(launch->resumes && may_begin_again)) {
        undo_prune(launch->directory, UNDO_ALL);
        push_mark(launch, MARK_BEGINNING, why);
        if (!launch->resumes && remove_if_unused(launch))
            return 0;
    }
    if (status != 0)
        return 0;
    int error = write_mark(launch, MARK_FINISHED, launch->manifest.arguments_checksum, why);
    if (error == 0)
        undo_remove_kept_elsewhere(launch->directory);
    return error < 0 ? fail(why, error, "the job has finished, but %s", why->text) : 0;
}
