/* `belay rehearse`: it drives `belay run`, `checkpoint` and `restart` as a user would. */
#include "ckptd/bucket/bucket.h"
#include "ckptd/files/put_back.h"
#include "ckptd/files/record/recorder.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "proto/base/io.h"
#include "tools/belay/commands/output_comparison.h"
#include "tools/belay/options/options.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define AFTER_DEFAULT (15 * SECOND)
#define STRETCH_DEFAULT (30 * SECOND)
#define LOOK_EVERY (10 * MILLISECOND)
#define LOOK_AT_TRANSCRIPTS_EVERY (200 * MILLISECOND)
#define TRIES_MAX 6 /* at saving a job that keeps ending first */
#define SLOWER_AT_MOST 3
#define START_PATIENCE (120 * SECOND)
#define EXIT_NOTHING_COMPARED 3
#define NOT_ENDED (-1)

struct child {
    pid_t pid;
    int status; /* as a shell gives it, or NOT_ENDED */
    const char *errors;
    int64_t began, ended;
};

static struct {
    struct words run, restart;
    int64_t after, stretch;
    char directory[PATH_MAX];
    const char *passes[2]; /* where their transcripts go */
    off_t input_offset;
    struct arena arena;
    struct child job;
    int64_t checkpoint_took, restart_took, stretch_took;
} rehearsal;

static volatile sig_atomic_t interruption;

static void on_signal(int signal)
{
    interruption = signal;
}

static void add_word(struct words *words, const char *word)
{
    or_exit(words_add(words, (char *)word));
}

static const char *path_of(const char *name)
{
    return arena_print(&rehearsal.arena, "%s/%s", rehearsal.directory, name);
}

static struct child start(char **words, const char *name, bool takes_input)
{
    struct child child = {0, NOT_ENDED, path_of(name), .began = clock_now()};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (!takes_input || isatty(STDIN_FILENO))
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, child.errors, O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
    int error = posix_spawn(&child.pid, "/proc/self/exe", &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    child.status = error == 0 ? NOT_ENDED : complain(EXIT_FAILURE, "cannot run belay: %s", errno_text(error));
    return child;
}

/* Returns whether it still runs at the deadline. An interruption counts as its end. */
static bool runs_until(struct child *child, int64_t deadline)
{
    for (int status; child->status == NOT_ENDED && !interruption; clock_nap(LOOK_EVERY)) {
        child->ended = clock_now();
        if (waitpid(child->pid, &status, WNOHANG) > 0)
            child->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        else if (child->ended >= deadline)
            return true;
    }
    return false;
}

/* Its ckptds then kill the ranks. */
static void kill_job(void)
{
    if (rehearsal.job.status == NOT_ENDED && kill(rehearsal.job.pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(rehearsal.job.pid, NULL, 0));
    rehearsal.job.status = rehearsal.job.status == NOT_ENDED ? 128 + SIGKILL : rehearsal.job.status;
    for (int64_t deadline = clock_now() + START_PATIENCE;
         lock_is_held(rehearsal.directory) && clock_now() < deadline;)
        clock_nap(LOOK_EVERY);
}

/* The end of what it has put on stderr. */
static const char *errors_of(const struct child *child)
{
    static char text[4 * KIB];
    int fd = open(child->errors, O_RDONLY | O_CLOEXEC);
    lseek(fd, -(off_t)sizeof(text) + 1, SEEK_END);
    ssize_t length = read_fully(fd, text, sizeof(text) - 1);
    close_fd(&fd);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

static int give_verdict(const struct child *cause, const char *verdict)
{
    if (interruption)
        return 128 + interruption;
    fputs(errors_of(cause), stderr);
    printf("verdict: %s\n", verdict);
    return EXIT_FAILURE;
}

/* The logs reach back to the job's beginning. */
static int put_files_back(struct reason *why)
{
    static struct job_site site;
    struct log_name *logs;
    size_t count = undo_list(rehearsal.directory, &logs);
    uint32_t start = count > 0 ? logs[count - 1].position.start + 1 : 1;
    free(logs);
    struct put_back files = {FOR_RESTART, &site, .end_rank = UINT32_MAX, .checks_data = true};
    int error = site_begin(rehearsal.directory, &site, why);
    if (error == 0 && (error = put_back_plan(&files, why)) == 0) {
        recorder_init(&(struct recorder_setup){{rehearsal.directory, site.files.home, &site.files.homes, 0},
                                               .origin.position.start = start});
        recorder_begin(RESTART_EPOCH);
        error = plan_apply(&files.plan,
                           &(struct applying){rehearsal.directory, 0, true,
                                              .changes = &(struct channel_changes){.displaced = 0}},
                           why);
        recorder_stop();
        recorder_flush(&(struct reason){""});
    }
    put_back_free(&files);
    if (error == 0) {
        undo_prune(rehearsal.directory, UNDO_ALL);
        remove_tree(rehearsal.directory);
    }
    return error;
}

static void begin_pass(int pass, char **words)
{
    mkdir(rehearsal.directory, 0700);
    mkdir(rehearsal.passes[pass], 0700);
    setenv(ENV_TRANSCRIPTS, rehearsal.passes[pass], 1);
    if (pass == 0)
        lseek(STDIN_FILENO, rehearsal.input_offset, SEEK_SET);
    rehearsal.job = start(words, pass == 0 ? "run.err" : "restart.err", true);
}

/* Returns 0 once it has been saved, an exit status, or NOT_ENDED if it was over too soon. */
static int run_and_save(void)
{
    struct child *job = &rehearsal.job, saving = {.status = NOT_ENDED};
    begin_pass(0, rehearsal.run.list);
    for (int64_t moment = job->began + rehearsal.after; runs_until(job, moment); moment = 0) {
        saving = start((char *[]){"belay", "checkpoint", rehearsal.directory, NULL}, "checkpoint.err", false);
        runs_until(&saving, INT64_MAX);
        rehearsal.checkpoint_took = saving.ended - saving.began;
        if (saving.status == 0)
            return 0;
        /* It may not have started yet, or be about to end. */
        if (strstr(errors_of(&saving), "abandoned") && runs_until(job, clock_now() + SECOND))
            return give_verdict(&saving, "it cannot be saved");
        if (clock_now() > job->began + rehearsal.after + START_PATIENCE)
            return give_verdict(&saving, "it cannot be saved");
    }
    if (job->status != 0)
        return give_verdict(job, "it fails before any checkpoint is taken");
    rehearsal.after = (int64_t)min_u64((uint64_t)rehearsal.after, (uint64_t)(job->ended - job->began)) / 2;
    return saving.status != NOT_ENDED && strstr(errors_of(&saving), "cannot be saved")
               ? give_verdict(&saving, "it cannot be saved")
               : NOT_ENDED;
}

static int save_in_time(void)
{
    struct reason why;
    for (int tries = 1, result;; tries++) {
        if ((result = run_and_save()) != NOT_ENDED)
            return result;
        if (tries == TRIES_MAX) {
            puts("verdict: none, since it ends before it can be saved; give it more to do");
            return EXIT_NOTHING_COMPARED;
        }
        complain(0, "it ended before it was saved; trying again, after %.2f s",
                 (double)rehearsal.after / SECOND);
        kill_job();
        if (put_files_back(&why) < 0)
            return complain(EXIT_FAILURE, "%s", why.text);
    }
}

/* Returns whether it has got as far as the first pass, or has ended. */
static bool repeat_stretch(bool has_to_end)
{
    struct child *job = &rehearsal.job;
    uint64_t wanted = transcripts_bytes(rehearsal.passes[0]);
    begin_pass(1, rehearsal.restart.list);
    while (!strstr(errors_of(job), "resumes from") && transcripts_bytes(rehearsal.passes[1]) == 0 &&
           runs_until(job, 0))
        clock_nap(LOOK_EVERY);
    rehearsal.restart_took = clock_now() - job->began;
    int64_t deadline = clock_now() + SLOWER_AT_MOST * rehearsal.stretch_took + 10 * SECOND;
    while (runs_until(job, clock_now() + LOOK_AT_TRANSCRIPTS_EVERY) &&
           (has_to_end || transcripts_bytes(rehearsal.passes[1]) < wanted))
        if (clock_now() > deadline)
            return false;
    /* Ranks are not in step, and some may have yet to write what they had. */
    while (runs_until(job, 0) && clock_now() < deadline &&
           !transcripts_all_begun(rehearsal.passes[0], rehearsal.passes[1]))
        clock_nap(LOOK_AT_TRANSCRIPTS_EVERY);
    runs_until(job, clock_now() + SECOND + rehearsal.stretch_took / 10);
    return true;
}

static void print_costs(uint64_t undo)
{
    static struct manifest manifest;
    uint64_t bytes = 0;
    char sizes[2][16];
    if (store_read_manifest(rehearsal.directory, 1, &manifest, &(struct reason){""}) == 0)
        for (size_t i = 0; i < manifest.part_count; i++)
            bytes += manifest.parts[i].bytes;
    manifest_free(&manifest);
    printf("cost: the checkpoint took %.2f s and %s, and the restart %.2f s; keeping the files' old bytes "
           "for %.1f s took "
           "%s\n",
           (double)rehearsal.checkpoint_took / SECOND, format_bytes(bytes, sizes[0]),
           (double)rehearsal.restart_took / SECOND, (double)rehearsal.stretch_took / SECOND,
           format_bytes(undo, sizes[1]));
}

static int judge(const struct comparison *comparison)
{
    char size[16];
    if (comparison->differing_files > 0) {
        printf("verdict: it differs after a restart, in %u of the %u outputs compared\n",
               comparison->differing_files, comparison->files);
        return EXIT_FAILURE;
    }
    if (comparison->bytes == 0) {
        puts("verdict: it restarts, but wrote nothing to compare; give a longer --stretch");
        return EXIT_NOTHING_COMPARED;
    }
    printf("verdict: it survives a restart: %s in %u outputs came out the same",
           format_bytes(comparison->bytes, size), comparison->files);
    printf(comparison->timings > 1   ? ", but for %u lines with timings\n"
           : comparison->timings > 0 ? ", but for %u line with a timing\n"
                                     : "\n",
           comparison->timings);
    return 0;
}

static int perform(void)
{
    struct child *job = &rehearsal.job;
    int result = save_in_time();
    if (result != 0)
        return result;
    int64_t saved_at = clock_now();
    complain(0, "saved it after %.1f s; it goes on for up to %g s", (double)(saved_at - job->began) / SECOND,
             (double)rehearsal.stretch / SECOND);
    bool has_ended = !runs_until(job, saved_at + rehearsal.stretch);
    if (has_ended && job->status != 0)
        return give_verdict(job, "it fails after the checkpoint, before any restart");
    rehearsal.stretch_took = clock_now() - saved_at;
    kill_job();
    uint64_t undo = undo_bytes(rehearsal.directory, (struct undo_position){1, epoch_of_attempt(1)}, UNDO_ALL);
    complain(0, "%s; restarting it", has_ended ? "it has ended" : "killed it");
    bool has_got_through = repeat_stretch(has_ended);
    int status = job->status;
    kill_job();
    struct comparison comparison = {0};
    if (interruption)
        return 128 + interruption;
    if (status != EXIT_NOT_STARTED)
        transcripts_compare(rehearsal.passes[0], rehearsal.passes[1], has_ended && status == 0, &comparison);
    print_costs(undo);
    if (status > 0)
        return give_verdict(job, status == EXIT_NOT_STARTED ? "it cannot be restarted"
                                                            : "it fails after a restart");
    return has_got_through ? judge(&comparison) : give_verdict(job, "it does not get as far after a restart");
}

static void pass_on(char *const *words, int count, unsigned uses, bool is_own)
{
    for (int i = 0; i < count && uses & IS_REHEARSED; i++) {
        if (is_own)
            add_word(&rehearsal.run, words[i]);
        if (uses & OF_RESTART)
            add_word(&rehearsal.restart, words[i]);
    }
}

static int rehearse(int argc, char **argv)
{
    static struct launch launch;
    for (size_t i = 0; i < 2; i++) {
        add_word(&rehearsal.run, (const char *[]){"belay", "run"}[i]);
        add_word(&rehearsal.restart, (const char *[]){"belay", "restart"}[i]);
    }
    int end = options_read(&launch, OF_REHEARSE, argc, argv, pass_on);
    rehearsal.after = launch.given.after_ms ? launch.given.after_ms * MILLISECOND : AFTER_DEFAULT;
    rehearsal.stretch = launch.given.stretch_ms ? launch.given.stretch_ms * MILLISECOND : STRETCH_DEFAULT;
    const char *given = launch.given.directory;
    if (given && bucket_is_url(given))
        usage_error("a rehearsal needs a --dir in a file system, and not in a bucket");
    struct reason why;
    char beside[PATH_MAX];
    if (absolute_path(given ? given : "ck", beside, &why) < 0)
        return complain(EXIT_FAILURE, "%s", why.text);
    snprintf(rehearsal.directory, PATH_MAX, "%s/rehearsal.XXXXXX", dirname(beside));
    if (!mkdtemp(rehearsal.directory))
        return complain(EXIT_FAILURE, "cannot make a directory in %s: %s", beside, errno_text(errno));
    /* Transcripts begin at the first checkpoint, and the program may ask for more. */
    add_word(&rehearsal.run, arena_print(&rehearsal.arena, "--keep=%d", INT32_MAX));
    add_word(&rehearsal.restart, "--generation=1");
    add_word(&rehearsal.run, arena_print(&rehearsal.arena, "--dir=%s", rehearsal.directory));
    for (int i = end; i < argc; i++)
        add_word(&rehearsal.run, argv[i]);
    add_word(&rehearsal.restart, rehearsal.directory);
    rehearsal.passes[0] = path_of("first");
    rehearsal.passes[1] = path_of("second");
    rehearsal.input_offset = lseek(STDIN_FILENO, 0, SEEK_CUR);
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++)
        signal(signals[i], on_signal);
    int status = perform();
    kill_job();
    if (put_files_back(&why) < 0)
        complain(0, "the job's files are not put back as they were before the rehearsal, and %s is left: %s",
                 rehearsal.directory, why.text);
    return status;
}

const struct command rehearse_command = {
    "rehearse",
    "find out in minutes whether a program survives a restart",
    "Usage: belay rehearse [OPTIONS] [--] PROGRAM [ARGUMENTS]\n"
    "\n"
    "Runs the job, saves it, lets it go on, kills it and restarts it. It compares what each rank printed\n"
    "and wrote the second time through that stretch with the first, and ends with a verdict and what a\n"
    "checkpoint costs. Then it puts the job's files back as they were before.\n"
    "\n"
    "\f\n"
    "It takes the options of `belay run`. Its checkpoint goes beside --dir, and is removed. Those for\n"
    "naming, tracing, periodic checkpoints and recovery are ignored.\n"
    "\n"
    "Exit status: 0 if it survives; 1 if not; 3 if there was nothing to compare; 2 for a bad command line.\n"
    "\n"
    "Example: belay rehearse -n 4 -- lmp -in in.melt\n",
    rehearse,
};
