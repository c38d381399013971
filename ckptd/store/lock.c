#include "ckptd/store/lock.h"

#include "ckptd/files/base/file_state.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#define BEAT_EVERY SECOND
#define DYING_PATIENCE (5 * SECOND)
#define SILENCE (12 * SECOND)      /* by our own clock */
#define LONG_SILENCE (60 * SECOND) /* by the file system's */
#define TELL_AFTER (200 * MILLISECOND)
#define CLAIM STORE_LOCK ".claim"

struct holder {
    uint64_t token; /* 0 if there is none */
    uint64_t machine, born;
    pid_t pid;
    char host[HOST_NAME_MAX + 1];
    int64_t beat_ns;
};

static struct {
    pthread_mutex_t mutex;
    char directory[PATH_MAX];
    uint64_t token;
    void (*on_lost)(void);
    int64_t fence; /* or 0 */
    timer_t killer;
} kept = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static const char *path_in(char path[PATH_MAX], const char *directory, const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s", directory, name);
    return path;
}

/* Where pids mean the same. */
static uint64_t this_machine(void)
{
    struct stat status = {0};
    stat("/proc/self/ns/pid", &status);
    return boot_identity() + status.st_ino;
}

/* 0 if it has ended. */
static uint64_t birth_of(pid_t pid)
{
    char path[64], text[1024];
    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    const char *at = read_text_file(path, text, sizeof(text)) > 0 ? strrchr(text, ')') : NULL;
    at = at && at[2] == 'Z' ? NULL : at;
    for (int field = 2; at && field < 22; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static void parse_holder(int fd, struct holder *holder)
{
    char line[LOCK_HEADER_BYTES + 1] = "";
    struct stat status;
    *holder = (struct holder){0};
    // NOLINTNEXTLINE(cert-err34-c): a line that is not ours names no holder
    if (fstat(fd, &status) < 0 || pread(fd, line, LOCK_HEADER_BYTES, 0) != LOCK_HEADER_BYTES ||
        sscanf(line, "%lx %lx %lu %d %64s", &holder->token, &holder->machine, &holder->born, &holder->pid,
               holder->host) != 5)
        holder->token = 0;
    else
        holder->beat_ns = timespec_to_ns(status.st_mtim);
}

/* It opens the file anew, which is what makes NFS show a change. Returns false if it cannot. */
static bool read_holder(const char *directory, struct holder *holder)
{
    char path[PATH_MAX];
    int fd = open(path_in(path, directory, STORE_LOCK), O_RDONLY | O_CLOEXEC);
    bool is_read = fd >= 0;
    parse_holder(fd, holder);
    close_fd(&fd);
    return is_read;
}

static bool lives_here(const struct holder *holder)
{
    return holder->token != 0 && holder->machine == this_machine() && birth_of(holder->pid) == holder->born;
}

static bool is_elsewhere(const struct holder *holder)
{
    return holder->token != 0 && holder->machine != this_machine();
}

static int write_holder(int fd, struct reason *why)
{
    char line[LOCK_HEADER_BYTES + 1], host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    (void)!getrandom(&kept.token, sizeof(kept.token), 0);
    kept.token |= 1;
    int length = snprintf(line, sizeof(line), "%lx %lx %lu %d %s", kept.token, this_machine(),
                          birth_of(getpid()), getpid(), host[0] == '\0' ? "?" : host);
    snprintf(line + length, sizeof(line) - (size_t)length, "%*s\n", LOCK_HEADER_BYTES - 1 - length, "");
    return pwrite(fd, line, LOCK_HEADER_BYTES, 0) != LOCK_HEADER_BYTES ||
                   ftruncate(fd, LOCK_HEADER_BYTES) < 0 || fsync(fd) < 0
               ? fail_errno(why, "cannot write the lock")
               : 0;
}

struct attempt {
    const char *directory;
    int fd;
    struct holder seen;
    int64_t seen_at, claim_seen_at;
    bool has_beaten;
};

/* Making a file is exclusive everywhere, so that settles who may look at the holder and replace it. Returns 1
 * if it has taken the lock. */
static int replace_dead_holder(struct attempt *attempt, struct reason *why)
{
    char path[PATH_MAX];
    int claim = open(path_in(path, attempt->directory, CLAIM), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (claim < 0 && errno != EEXIST)
        return fail_errno(why, "cannot write in %s", attempt->directory);
    if (claim < 0) {
        attempt->claim_seen_at = attempt->claim_seen_at ? attempt->claim_seen_at : clock_now();
        if (clock_now() - attempt->claim_seen_at > DYING_PATIENCE / 2 && unlink(path) == 0)
            attempt->claim_seen_at = 0;
        return 0;
    }
    struct stat now;
    struct holder holder;
    fstat(claim, &now);
    close(claim);
    read_holder(attempt->directory, &holder);
    bool is_silent = (holder.token == attempt->seen.token && holder.beat_ns == attempt->seen.beat_ns &&
                      clock_now() - attempt->seen_at > SILENCE) ||
                     timespec_to_ns(now.st_mtim) - holder.beat_ns > LONG_SILENCE;
    int result = lives_here(&holder) || (is_elsewhere(&holder) && !is_silent) ? 0
                 : write_holder(attempt->fd, why) < 0                         ? -EIO
                                                                              : 1;
    unlink(path);
    return result < 0 ? fail(why, result, "%s of %s", why->text, attempt->directory) : result;
}

static int try_to_take(struct attempt *attempt, struct reason *why)
{
    struct holder holder;
    read_holder(attempt->directory, &holder);
    if (holder.token != attempt->seen.token || holder.beat_ns != attempt->seen.beat_ns) {
        attempt->has_beaten = attempt->seen_at != 0;
        attempt->seen = holder;
        attempt->seen_at = clock_now();
    }
    /* ckptd has it too, until its ranks are dead. Any other failure means that there is no such lock here. */
    if ((flock(attempt->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) || lives_here(&holder))
        return -EWOULDBLOCK;
    int result = replace_dead_holder(attempt, why);
    if (result == 0)
        flock(attempt->fd, LOCK_UN);
    return result;
}

static void describe(const struct holder *holder, struct reason *text)
{
    if (holder->token == 0)
        fail(text, 0, "a running job");
    else
        fail(text, 0, "a running job (pid %d on %s)", holder->pid, holder->host);
}

int lock_take(const char *directory, void (*on_waiting)(const char *holder), struct reason *why)
{
    char path[PATH_MAX];
    struct attempt attempt = {directory, .fd = -1};
    int result = store_make_directories(directory, why);
    if (result < 0)
        return result;
    if ((attempt.fd = open(path_in(path, directory, STORE_LOCK), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return fail_errno(why, "cannot write in %s", directory);
    struct reason holder;
    for (int64_t began = clock_now(), waited;
         (result = try_to_take(&attempt, why)) == 0 || result == -EWOULDBLOCK;) {
        describe(&attempt.seen, &holder);
        waited = clock_now() - began;
        /* One that has beaten may be dying too, and is given up on only when it is seen to beat late. */
        if (waited > DYING_PATIENCE &&
            (result < 0 || (attempt.has_beaten && attempt.seen_at - began > DYING_PATIENCE))) {
            result = fail(why, -EBUSY, "%s is using %s; stop it, or give another directory", holder.text,
                          directory);
            break;
        }
        if (waited > TELL_AFTER && on_waiting) {
            on_waiting(holder.text);
            on_waiting = NULL;
        }
        clock_nap(waited < SECOND ? 5 * MILLISECOND : 100 * MILLISECOND);
    }
    if (result < 0)
        close(attempt.fd);
    else
        copy_text(kept.directory, sizeof(kept.directory), directory);
    return result < 0 ? result : attempt.fd;
}

uint64_t lock_token(void)
{
    return kept.token;
}

static void set_end(int64_t end)
{
    timer_settime(kept.killer, TIMER_ABSTIME, &(struct itimerspec){.it_value = ns_to_timespec(end)}, NULL);
}

/* A directory that has been removed or cannot be read is nobody else's. */
static bool beat(void)
{
    char path[PATH_MAX];
    struct holder holder;
    pthread_mutex_lock(&kept.mutex);
    int64_t before_look = clock_read(CLOCK_BOOTTIME);
    int fd = kept.token == 0 ? -1 : open(path_in(path, kept.directory, STORE_LOCK), O_RDONLY | O_CLOEXEC);
    parse_holder(fd, &holder);
    bool is_lost = holder.token != 0 && holder.token != kept.token;
    if (holder.token != 0 && !is_lost)
        futimens(fd, NULL);
    if (holder.token != 0 && !is_lost && kept.fence != 0)
        set_end(before_look + kept.fence);
    close_fd(&fd);
    pthread_mutex_unlock(&kept.mutex);
    return !is_lost;
}

bool lock_is_lost(void)
{
    return !beat();
}

static void *keep_beating(void *unused)
{
    while (beat())
        clock_nap(BEAT_EVERY);
    kept.on_lost();
    return unused;
}

void lock_keep(const char *directory, uint64_t token, void (*on_lost)(void))
{
    pthread_mutex_lock(&kept.mutex);
    bool is_beating = kept.on_lost;
    copy_text(kept.directory, sizeof(kept.directory), directory);
    kept.token = token != 0 ? token : kept.token;
    kept.on_lost = on_lost;
    pthread_mutex_unlock(&kept.mutex);
    if (!is_beating)
        thread_start_detached(keep_beating, NULL);
}

int lock_fence(int64_t ns, struct reason *why)
{
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    if (kept.fence != 0)
        return 0;
    if (timer_create(CLOCK_BOOTTIME, &kill, &kept.killer) < 0)
        return fail_errno(why, "cannot make a timer");
    pthread_mutex_lock(&kept.mutex);
    kept.fence = ns;
    set_end(clock_read(CLOCK_BOOTTIME) + ns);
    pthread_mutex_unlock(&kept.mutex);
    return beat() ? 0 : fail(why, -EBUSY, "another job has taken %s", kept.directory);
}

uint64_t lock_pulse(const char *directory)
{
    struct holder holder;
    read_holder(directory, &holder);
    return holder.token + (uint64_t)holder.beat_ns;
}

void lock_release(void)
{
    char path[PATH_MAX];
    struct holder holder;
    pthread_mutex_lock(&kept.mutex);
    if (kept.token != 0 && read_holder(kept.directory, &holder) && holder.token == kept.token)
        (void)!truncate(path_in(path, kept.directory, STORE_LOCK), 0);
    kept.token = 0;
    pthread_mutex_unlock(&kept.mutex);
}

bool lock_is_held(const char *directory)
{
    char path[PATH_MAX];
    struct holder holder;
    int fd = open(path_in(path, directory, STORE_LOCK), O_RDONLY | O_CLOEXEC);
    bool is_locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    parse_holder(fd, &holder);
    close_fd(&fd);
    return is_locked || lives_here(&holder) ||
           (is_elsewhere(&holder) && clock_read(CLOCK_REALTIME) - holder.beat_ns < LONG_SILENCE);
}
