#include "ckptd/bucket/bucket_lock.h"

#include "ckptd/bucket/request.h"
#include "ckptd/files/base/file_state.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/thread.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BEAT_EVERY (3 * SECOND)
#define SILENCE (12 * SECOND)
#define LOOK_EVERY (500 * MILLISECOND)
#define FREE "free"

/* It reads "PLACE TOKEN BEAT HOLDER". A holder at our place had the directory's own lock, and so has ended.
 */
struct sighting {
    char text[LOCK_HEADER_BYTES], etag[ETAG_MAX]; /* empty if there is none */
};

static pthread_mutex_t beating = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const char *directory; /* NULL unless we hold it */
    char place[20], name[40], etag[ETAG_MAX];
    uint64_t beats;
    void (*on_lost)(void);
} own;

static bool begins_with(const struct sighting *seen, const char *start)
{
    return strncmp(seen->text, start, strlen(start)) == 0;
}

static int look(const char *directory, struct sighting *seen, struct reason *why)
{
    struct s3_request request = {"GET", directory, .name = STORE_LOCK};
    int error = s3_perform(&request, why);
    *seen = (struct sighting){0};
    if (error == 0) {
        copy_text(seen->text, sizeof(seen->text), request.answer);
        copy_text(seen->etag, sizeof(seen->etag), request.etag);
    }
    free(request.answer);
    return error == -ENOENT ? 0 : error;
}

/* Returns -EEXIST if it is no longer what `own.etag` names. */
static int write_over(const char *directory, bool frees, struct reason *why)
{
    char text[LOCK_HEADER_BYTES], condition[ETAG_MAX + 16], host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    snprintf(text, sizeof(text), "%s%s %lu pid %d on %s", frees ? FREE " " : "", own.name, own.beats++,
             getpid(), host);
    snprintf(condition, sizeof(condition), own.etag[0] ? "If-Match: %s" : "If-None-Match: *%s", own.etag);
    struct s3_request request = {
        "PUT", directory, STORE_LOCK, .header = condition, text, .length = strlen(text)};
    int error = s3_perform(&request, why);
    free(request.answer);
    if (error == 0)
        copy_text(own.etag, ETAG_MAX, request.etag);
    return error == -ENOENT ? -EEXIST : error;
}

/* A write of ours may have got there though its answer was lost. */
static int write_own(const char *directory, bool frees, struct reason *why)
{
    struct sighting seen;
    int error = write_over(directory, frees, why);
    if (error != -EEXIST || (error = look(directory, &seen, why)) < 0)
        return error;
    if (!begins_with(&seen, own.name))
        return fail(why, -EEXIST, "another job has taken s3://%s", store_bucket_of(directory));
    copy_text(own.etag, ETAG_MAX, seen.etag);
    return (error = write_over(directory, frees, why)) == -EEXIST ? -EREMOTEIO : error;
}

int bucket_lock_renew(struct reason *why)
{
    pthread_mutex_lock(&beating);
    int error = own.directory ? write_own(own.directory, false, why) : 0;
    if (error == -EEXIST)
        own.on_lost();
    pthread_mutex_unlock(&beating);
    return error;
}

/* The job runs on while the bucket cannot be reached. */
static void *beat(void *unused)
{
    for (;; bucket_lock_renew(&(struct reason){""}))
        clock_nap(BEAT_EVERY);
    return unused;
}

static const char *holder_of(const struct sighting *seen)
{
    const char *holder = strstr(seen->text, "pid ");
    return holder ? holder : "something else";
}

/* Returns once it has been free, or unchanged for long enough. */
static int await_turn(const char *directory, void (*on_waiting)(const char *holder), struct sighting *seen,
                      struct reason *why)
{
    int error = look(directory, seen, why);
    struct sighting first = *seen;
    int64_t end = clock_now() + SILENCE;
    for (bool has_said_so = false;
         error == 0 && seen->etag[0] != '\0' && !begins_with(seen, FREE) && !begins_with(seen, own.place);
         has_said_so = true) {
        if (strcmp(seen->etag, first.etag) != 0)
            return fail(why, -EBUSY, "s3://%s is in use by %s", store_bucket_of(directory), holder_of(seen));
        if (clock_now() >= end)
            break;
        if (!has_said_so)
            on_waiting(holder_of(seen));
        clock_nap(LOOK_EVERY);
        error = look(directory, seen, why);
    }
    return error;
}

int bucket_lock_take(const char *directory, void (*on_waiting)(const char *holder), void (*on_lost)(void),
                     struct reason *why)
{
    struct file_facts facts;
    struct sighting seen;
    file_look(directory, 0, &facts);
    snprintf(own.place, sizeof(own.place), "%016lx ", facts.state.identity ^ host_identity());
    snprintf(own.name, sizeof(own.name), "%s%016lx", own.place, lock_token());
    int error = await_turn(directory, on_waiting, &seen, why);
    copy_text(own.etag, ETAG_MAX, seen.etag);
    if (error < 0 || (error = write_own(directory, false, why)) < 0)
        return error;
    own.directory = directory;
    own.on_lost = on_lost;
    return (error = thread_start_detached(beat, NULL)) < 0 ? fail(why, error, "cannot start a thread") : 0;
}

void bucket_lock_release(void)
{
    pthread_mutex_lock(&beating);
    if (own.directory)
        write_own(own.directory, true, &(struct reason){""});
    own.directory = NULL;
    pthread_mutex_unlock(&beating);
}
