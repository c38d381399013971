/* A restored process is the same process. Each scenario takes a checkpoint in its midst, and checks the same
 * things whether it has gone on or been restarted. */
#include "tests/programs/native.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/times.h>
#include <sys/un.h>
#include <sys/wait.h>

static sem_t is_ready, may_go;

static void save(void)
{
    int event = belay_checkpoint(endpoint, 0);
    OK(event);
    say(event == BELAY_EVENT_RESTART ? "restarted" : "continued");
}

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK(sem_init(&is_ready, 0, 0) == 0 && sem_init(&may_go, 0, 0) == 0);
    CHECK(pthread_create(&thread, NULL, run, argument) == 0 && sem_wait(&is_ready) == 0);
    return thread;
}

static void hold_thread(void)
{
    CHECK(sem_post(&is_ready) == 0 && TEMP_FAILURE_RETRY(sem_wait(&may_go)) == 0);
}

static void end_thread(pthread_t thread)
{
    CHECK(sem_post(&may_go) == 0 && pthread_join(thread, NULL) == 0);
}

static bool holds(int fd, const char *expected)
{
    char text[64] = "";
    return pread(fd, text, sizeof(text) - 1, 0) > 0 && strcmp(text, expected) == 0;
}

static void *keep_id(void *id)
{
    pthread_setname_np(pthread_self(), "before");
    int own = open("/proc/thread-self/comm", O_RDONLY);
    *(pid_t *)id = gettid();
    hold_thread();
    CHECK(gettid() == *(pid_t *)id && syscall(SYS_gettid) == gettid() && holds(own, "after\n"));
    return NULL;
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static bool is_listed(pid_t tid)
{
    DIR *threads = opendir("/proc/self/task");
    const struct dirent *entry;
    while ((entry = readdir(threads)) && strtol(entry->d_name, NULL, 10) != tid)
        continue;
    /* A second listing must leave the first one's entry alone. */
    DIR *again = opendir("/proc/self/task");
    while (readdir(again))
        continue;
    bool is_there = entry && strtol(entry->d_name, NULL, 10) == tid;
    closedir(again);
    closedir(threads);
    return is_there;
}

static void ids(void)
{
    pid_t pid = getpid(), parent = getppid(), group = getpgrp(), session = getsid(0), tid;
    pthread_t thread = start_thread(keep_id, &tid);
    signal(SIGUSR2, count_signal);
    save();
    CHECK(getpid() == pid && gettid() == pid && getppid() == parent && getpgrp() == group &&
          getsid(pid) == session);
    CHECK(kill(pid, SIGUSR2) == 0 && raise(SIGUSR2) == 0 && tgkill(pid, tid, 0) == 0 && kill(parent, 0) == 0);
    char path[128], link[32] = "";
    snprintf(path, sizeof(path), "kill -USR2 %d; test $PPID = %d && grep -q identit /proc/%d/comm", pid, pid,
             pid);
    CHECK_EQUAL(system(path), 0); // NOLINT(cert-env33-c)
    while (signals < 3)
        usleep(1000);
    CHECK(pthread_setname_np(thread, "after") == 0 && readlink("/proc/self", link, sizeof(link) - 1) > 0);
    snprintf(path, sizeof(path), "/proc/%s/task/%d/comm", link, tid);
    CHECK(strtol(link, NULL, 10) == pid && holds(open(path, O_RDONLY), "after\n"));
    CHECK(is_listed(pid) && is_listed(tid));
    CHECK(pthread_setschedparam(thread, SCHED_BATCH, &(struct sched_param){0}) == 0 &&
          sched_getscheduler(tid) == SCHED_BATCH);
    end_thread(thread);
}

/* For a pid namespace in which the kernel gives these out again. */
static void new_children_get_old_ids(void)
{
    pid_t pid = getpid(), sleeper = fork();
    if (sleeper == 0)
        _exit(pause());
    save();
    int ends[2], status;
    CHECK_EQUAL(pipe(ends), 0);
    bool has_met = false;
    for (int i = 0; i < 450; i++) {
        pid_t child = fork(), seen = getpid();
        if (child == 0)
            _exit(write(ends[1], &seen, sizeof(seen)) < 0 || raise(0) < 0 ||
                  pthread_kill(pthread_self(), 0) != 0);
        CHECK(child != pid && child != sleeper && read(ends[0], &seen, sizeof(seen)) > 0 && seen == child);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        has_met |= child > 1 << 22;
    }
    CHECK(kill(sleeper, SIGKILL) == 0 && wait(&status) == sleeper && status == SIGKILL);
    say(has_met ? "met" : "missed");
}

static void program_file(void)
{
    char before[PATH_MAX] = "", after[PATH_MAX] = "", resolved[PATH_MAX];
    struct stat named, opened;
    CHECK(readlink("/proc/self/exe", before, sizeof(before) - 1) > 0);
    save();
    CHECK(readlink("/proc/self/exe", after, sizeof(after) - 1) > 0 && strcmp(before, after) == 0);
    CHECK(realpath("/proc/self/exe", resolved) && strcmp(before, resolved) == 0);
    CHECK(stat(before, &named) == 0 && fstat(open("/proc/self/exe", O_RDONLY), &opened) == 0 &&
          named.st_ino == opened.st_ino);
    CHECK(dlopen("$ORIGIN/slow_reads.so", RTLD_NOW));
}

static double seconds_on(clockid_t clock)
{
    struct timespec time;
    CHECK_EQUAL(clock_gettime(clock, &time), 0);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds_in(const struct rusage *usage)
{
    return (double)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) +
           (double)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1e6;
}

static double seconds_of(int who)
{
    struct rusage usage;
    CHECK_EQUAL(getrusage(who, &usage), 0);
    return seconds_in(&usage);
}

static void compute(void)
{
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 0.22)
        continue;
}

static void *keep_time(void *unused)
{
    compute();
    hold_thread();
    CHECK(seconds_on(CLOCK_THREAD_CPUTIME_ID) >= 0.22 && seconds_of(RUSAGE_THREAD) >= 0.2);
    return unused;
}

static void cpu_times(void)
{
    pid_t children[2];
    signal(SIGUSR2, count_signal);
    for (int i = 0; i < 2; i++) {
        if ((children[i] = fork()) == 0) {
            compute();
            _exit(i == 0 ? 0 : kill(getppid(), SIGUSR2) == 0 && pause());
        }
    }
    CHECK_EQUAL(TEMP_FAILURE_RETRY(waitpid(children[0], NULL, 0)), children[0]);
    pthread_t thread = start_thread(keep_time, NULL);
    while (signals == 0)
        usleep(1000);
    struct tms spent;
    clock_t began = times(&spent);
    save();
    clockid_t clock;
    struct rusage usage;
    CHECK(pthread_getcpuclockid(thread, &clock) == 0 && seconds_on(clock) >= 0.22);
    CHECK(seconds_of(RUSAGE_SELF) >= 0.2 && seconds_of(RUSAGE_CHILDREN) >= 0.2 &&
          seconds_of(RUSAGE_CHILDREN) < 0.4);
    CHECK(kill(children[1], SIGKILL) == 0 && wait4(children[1], NULL, 0, &usage) == children[1] &&
          seconds_in(&usage) >= 0.2);
    CHECK(times(&spent) >= began && spent.tms_cutime + spent.tms_cstime >= 40 &&
          spent.tms_utime + spent.tms_stime >= 20);
    end_thread(thread);
}

static int last_cpu(void)
{
    cpu_set_t cpus;
    int last = CPU_SETSIZE - 1;
    CHECK_EQUAL(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
    while (!CPU_ISSET(last, &cpus))
        last--;
    return last * 1000 + CPU_COUNT(&cpus);
}

static void *keep_cpu(void *unused)
{
    cpu_set_t cpus = {0};
    int cpu = last_cpu() / 1000;
    CPU_SET(cpu, &cpus);
    CHECK_EQUAL(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
    hold_thread();
    CHECK_EQUAL(last_cpu(), cpu * 1000 + 1);
    return unused;
}

static void affinity(void)
{
    int before = last_cpu();
    pthread_t thread = start_thread(keep_cpu, NULL);
    save();
    CHECK_EQUAL(last_cpu(), before);
    end_thread(thread);
}

static void idle_inotify(void)
{
    _Alignas(struct inotify_event) char bytes[256];
    const struct inotify_event *event = (const void *)bytes;
    int fd = inotify_init1(IN_NONBLOCK);
    CHECK(mkdir("watched", 0700) == 0 && inotify_rm_watch(fd, inotify_add_watch(fd, ".", IN_DELETE)) == 0);
    int watch = inotify_add_watch(fd, "watched", IN_CREATE);
    CHECK(read(fd, bytes, sizeof(bytes)) > 0);
    save();
    CHECK(read(fd, bytes, sizeof(bytes)) < 0 && mkdir("watched/new", 0700) == 0 &&
          read(fd, bytes, sizeof(bytes)) > 0);
    CHECK(event->wd == watch && strcmp(event->name, "new") == 0);
}

static void append_asynchronously(aio_context_t context, int fd, const char *letter)
{
    struct iocb block = {
        .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd, .aio_buf = (uintptr_t)letter, .aio_nbytes = 1};
    struct io_event event;
    CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb *){&block}) == 1);
    CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == 1);
}

static void idle_aio(void)
{
    aio_context_t context = 0;
    int fd = open("letters", O_RDWR | O_CREAT | O_APPEND, 0600);
    CHECK_EQUAL(syscall(SYS_io_setup, 64, &context), 0);
    append_asynchronously(context, fd, "a");
    save();
    append_asynchronously(context, fd, "b");
    CHECK(holds(fd, "ab") && syscall(SYS_io_destroy, context) == 0);
}

static void huge_reservation(void)
{
    size_t length = (size_t)32 << 40;
    char *memory =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    for (size_t at = 5; at < length; at += length / 7)
        memory[at] = 7;
    save();
    for (size_t at = 5; at < length; at += length / 7)
        CHECK(memory[at] == 7 && memory[at + 1] == 0);
}

static void guard_pages(void)
{
    char *memory = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int ends[2];
    CHECK(pipe(ends) == 0 && memset(memory, 7, 8 * MIB));
    for (size_t at = 0; at < 8 * MIB; at += MIB)
        CHECK_EQUAL(madvise(memory + at, 8 * KIB, 102), 0);
    save();
    for (size_t at = 0; at < 8 * MIB; at += MIB)
        CHECK(write(ends[1], memory + at + 4 * KIB, 1) < 0 && memory[at + 8 * KIB] == 7 &&
              memory[at + MIB - 1] == 7);
}

static void segment_with_a_key(void)
{
    key_t key = ftok(".", 'b');
    int id = shmget(key, MIB, IPC_CREAT | IPC_EXCL | 0600);
    CHECK(id >= 0 && shmdt(fill(shmat(id, NULL, 0), MIB, 3)) == 0);
    save();
    CHECK(shmget(key, 0, 0) == id && is_filled(shmat(id, NULL, 0), MIB, 3) &&
          shmctl(id, IPC_RMID, NULL) == 0);
}

static void unix_sockets(void)
{
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0), datagrams[2],
        half[2];
    char text[8];
    CHECK(bind(listener, (void *)&address, sizeof(address)) == 0 && listen(listener, 4) == 0);
    CHECK(connect(client, (void *)&address, sizeof(address)) == 0 && write(client, "abc", 3) == 3 &&
          shutdown(client, SHUT_WR) == 0);
    int server = accept(listener, NULL, NULL);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, datagrams) == 0 &&
          socketpair(AF_UNIX, SOCK_STREAM, 0, half) == 0);
    CHECK(write(datagrams[0], "d", 1) == 1 && send(datagrams[0], "", 0, 0) == 0 &&
          write(datagrams[0], "ef", 2) == 2);
    CHECK(write(half[0], "gh", 2) == 2 && close(half[0]) == 0);
    save();
    CHECK(read(server, text, 8) == 3);
    CHECK(read(server, text, 8) == 0 && write(server, "i", 1) == 1 && read(client, text, 8) == 1);
    for (int i = 0; i < 3; i++)
        CHECK_EQUAL(recv(datagrams[1], text, 8, MSG_DONTWAIT), ((int[]){1, 0, 2}[i]));
    CHECK(read(half[1], text, 8) == 2 && memcmp(text, "gh", 2) == 0 && read(half[1], text, 8) == 0);
    CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof(address)) == 0 &&
          accept(listener, NULL, NULL) >= 0);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(ids),          SCENARIO(new_children_get_old_ids),
        SCENARIO(program_file), SCENARIO(cpu_times),
        SCENARIO(affinity),     SCENARIO(idle_inotify),
        SCENARIO(idle_aio),     SCENARIO(huge_reservation),
        SCENARIO(guard_pages),  SCENARIO(segment_with_a_key),
        SCENARIO(unix_sockets),
    };
    join_job(0);
    run_scenario(scenarios, LENGTH(scenarios), argv[argc > 1]);
    say("passed");
    return 0;
}
