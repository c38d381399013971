#include "tools/bench/checkpoints.h"

#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"
#include "proto/base/proc.h"
#include "tools/bench/command.h"
#include "tools/bench/workplace.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 2
#define SAMPLE_MS 5
#define FDS_FOR_A_WALK 8

struct job {
    pid_t pid;
    FILE *output;
    double longest_step, lost, ckptd_kib; /* its last answer */
    double extra_kib;                     /* at most, during its last checkpoint */
};

struct figure_name figure_name(enum figure figure)
{
    static const struct figure_name names[FIGURE_COUNT] = {
        {"pause", "ms"},
        {"commit", "s"},
        {"plain write and fsync", "s"},
        {"commit / plain write", ""},
        {"restart", "s"},
        {"plain read", "s"},
        {"restart / plain read", ""},
        {"size with 1% changed", "%"},
        {"commit with 1% changed", "%"},
        {"ckptd's memory", "MiB"},
        {"lost by a write-heavy job", "s/GiB"},
        {"its extra memory", "%"},
        {"pause with the shared heap", "ms"},
        {"pause in a move", "ms"},
        {"move", "s"},
    };
    return names[figure];
}

static double seconds_since(int64_t start)
{
    return (double)(clock_now() - start) / SECOND;
}

static int job_start(struct job *job, const char *const *options, unsigned mib, struct reason *why)
{
    struct command_line line = {0};
    command_start_belay(&line, options, mib > 0);
    if (mib > 0) {
        command_add(&line, WORDS("memory"));
        command_add_number(&line, mib);
    }
    int output = command_spawn(&line, &job->pid, why);
    if (output < 0)
        return output;
    return (job->output = fdopen(output, "r")) ? 0 : fail_errno(why, "cannot read the job's output");
}

/* See kernel_memory.c. */
static int job_ask(struct job *job, const char *cue, struct reason *why)
{
    close(creat(cue, 0600));
    char line[512] = "", *rest = line + sizeof("answer");
    while (fgets(line, sizeof(line), job->output)) {
        if (starts_with(line, "answer ")) {
            job->longest_step = strtod(rest, &rest);
            job->lost = strtod(rest, &rest);
            job->ckptd_kib = strtod(rest, &rest);
            return 0;
        }
    }
    return fail(why, -EIO, "the job has failed: %s", line);
}

static void job_end(struct job *job)
{
    if (job->pid > 0 && kill(job->pid, SIGTERM) == 0)
        waitpid(job->pid, NULL, 0);
    if (job->output)
        fclose(job->output);
    *job = (struct job){0};
}

/* Of the whole machine: all that cannot be dropped at once. */
static double memory_in_use(void)
{
    char text[8 * KIB] = "";
    read_text_file("/proc/meminfo", text, sizeof(text));
    double kib = 0;
    for (const char *const *label = WORDS("\nAnonPages:", "\nShmem:", "\nDirty:", "\nWriteback:"); *label;
         label++)
        kib += (double)proc_field(text, *label, 10);
    return kib;
}

/* Then the job's answer is of the time that it took. */
static int checkpoint(struct job *job, const char *store, double *seconds, struct reason *why)
{
    struct command_line line = {0};
    char output[COMMAND_OUTPUT_MAX];
    command_start_belay(&line, WORDS("checkpoint", store), false);
    int64_t start = clock_now();
    pid_t pid = 0;
    double before = memory_in_use();
    int fd = command_spawn(&line, &pid, why);
    for (job->extra_kib = 0;
         fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SAMPLE_MS) == 0;)
        job->extra_kib = fmax(job->extra_kib, memory_in_use() - before);
    int error = fd < 0 ? fd : command_finish(&line, pid, fd, output, why);
    *seconds = seconds_since(start);
    return error < 0 ? error : job_ask(job, "report", why);
}

static double bytes_walked;

static int add_and_evict(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)walk;
    int fd = kind == FTW_F ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    bytes_walked += fd >= 0 ? (double)status->st_size : 0;
    close_fd(&fd);
    return 0;
}

/* Also takes it out of the page cache. */
static double size_of(const char *path)
{
    bytes_walked = 0;
    nftw(path, add_and_evict, FDS_FOR_A_WALK, FTW_PHYS);
    return bytes_walked;
}

/* As dd bs=1M conv=fsync does, and then dd from a cold cache. */
static int measure_plainly(unsigned mib, double *figures, struct reason *why)
{
    static _Alignas(PAGE_BYTES) char block[MIB];
    int fd = open("plain", O_RDWR | O_CREAT | O_CLOEXEC, 0600), error = fd < 0 ? -errno : 0;
    if (getrandom(block, sizeof(block), 0) < 0)
        error = -errno;
    int64_t start = clock_now();
    for (unsigned i = 0; i < mib && error == 0; i++)
        error = write_fully(fd, block, sizeof(block));
    error = error == 0 && fsync(fd) < 0 ? -errno : error;
    figures[FIGURE_PLAIN_WRITE] = seconds_since(start);
    size_of("plain");
    start = clock_now();
    for (lseek(fd, 0, SEEK_SET); read_fully(fd, block, sizeof(block)) > 0;)
        continue;
    figures[FIGURE_PLAIN_READ] = seconds_since(start);
    close_fd(&fd);
    unlink("plain");
    return error < 0 ? fail(why, error, "cannot write a file of %u MiB: %s", mib, errno_text(error)) : 0;
}

static int measure_private(struct job *job, unsigned mib, double *figures, struct reason *why)
{
    double seconds;
    int error = job_start(job, WORDS("run", "-n", "2", "--dir", "private"), mib, why);
    if (error < 0 || (error = job_ask(job, "report", why)) < 0 ||
        (error = checkpoint(job, "private", &figures[FIGURE_COMMIT], why)) < 0)
        return error;
    figures[FIGURE_PAUSE] = job->longest_step * 1e3;
    double first = size_of("private");
    if ((error = job_ask(job, "change", why)) < 0 || (error = checkpoint(job, "private", &seconds, why)) < 0)
        return error;
    figures[FIGURE_SECOND_TIME] = 100 * seconds / figures[FIGURE_COMMIT];
    figures[FIGURE_CKPTD_MEMORY] = job->ckptd_kib / KIB;
    job_end(job);
    figures[FIGURE_SECOND_SIZE] = 100 * (size_of("private") - first) / first;
    int64_t start = clock_now();
    if ((error = job_start(job, WORDS("restart", "private"), 0, why)) < 0 ||
        (error = job_ask(job, "report", why)) < 0)
        return error;
    figures[FIGURE_RESTART] = seconds_since(start);
    if ((error = job_ask(job, "churn", why)) < 0 || (error = checkpoint(job, "private", &seconds, why)) < 0)
        return error;
    figures[FIGURE_CHURN_LOSS] = job->lost * KIB / (RANKS * mib);
    figures[FIGURE_CHURN_MEMORY] = 100 * job->extra_kib / KIB / (RANKS * mib);
    return 0;
}

static int measure_heap(struct job *job, unsigned mib, double *figures, struct reason *why)
{
    double unused;
    int error = job_start(job, WORDS("run", "-n", "2", "--dir", "heap", "--heap-min", "64M"), mib, why);
    if (error == 0 && (error = job_ask(job, "report", why)) == 0 &&
        (error = checkpoint(job, "heap", &unused, why)) == 0)
        figures[FIGURE_HEAP_PAUSE] = job->longest_step * 1e3;
    return error;
}

/* Both ranks go from one daemon to another, over loopback. */
static int measure_move(struct job *job, unsigned mib, double *figures, struct reason *why)
{
    struct command_line options = {0}, line = {0};
    char output[COMMAND_OUTPUT_MAX];
    command_add(&options, WORDS("run", "-n", "2", "--dir", "moved"));
    command_add_network(&options, &(struct bench_network){0}, "a");
    int error = job_start(job, (const char *const *)options.words, mib, why);
    if (error < 0 || (error = job_ask(job, "drift", why)) < 0)
        return error;
    command_start_belay(&line, WORDS("migrate", "moved", "--from", "a", "--to", "b"), false);
    int64_t start = clock_now();
    error = command_run(&line, output, why);
    figures[FIGURE_MOVE] = seconds_since(start);
    if (error == 0 && (error = job_ask(job, "report", why)) == 0)
        figures[FIGURE_MOVE_PAUSE] = job->longest_step * 1e3;
    return error;
}

int checkpoints_measure(const char *directory, unsigned mib_per_rank, double figures[FIGURE_COUNT],
                        struct reason *why)
{
    struct workplace place;
    int error = command_prepare(why);
    if (error < 0 || (error = workplace_enter(&place, directory, why)) < 0)
        return error;
    struct job job = {0};
    if ((error = measure_plainly(RANKS * mib_per_rank, figures, why)) == 0) {
        error = measure_private(&job, mib_per_rank, figures, why);
        job_end(&job);
        remove_tree("private");
    }
    if (error == 0)
        error = measure_heap(&job, mib_per_rank, figures, why);
    job_end(&job);
    if (error == 0)
        error = measure_move(&job, mib_per_rank, figures, why);
    job_end(&job);
    workplace_leave(&place);
    figures[FIGURE_COMMIT_RATIO] = figures[FIGURE_COMMIT] / figures[FIGURE_PLAIN_WRITE];
    figures[FIGURE_RESTART_RATIO] = figures[FIGURE_RESTART] / figures[FIGURE_PLAIN_READ];
    return error;
}
