/* Clocks, deadlines, timers and vector registers, over any number of restarts, until the file "stop" exists.
 * It prints "lap" now and then, with its monotonic and its wall clock. */
#include "tests/programs/native.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>

#define WAIT_NS 150000000
#define WAYS 5

static _Atomic bool stops;
static _Atomic unsigned long beats[WAYS + 2];

static double read_clock(clockid_t clock)
{
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void wait_until(uintptr_t way, const struct timespec *deadline)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t condition;
    pthread_condattr_t attributes;
    sem_t semaphore;
    uint32_t word = 0;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition, &attributes);
    sem_init(&semaphore, 0, 0);
    pthread_mutex_lock(&mutex);
    if (way == 0)
        CHECK_EQUAL(pthread_cond_timedwait(&condition, &mutex, deadline), ETIMEDOUT);
    else if (way == 1)
        CHECK_EQUAL(pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, deadline), ETIMEDOUT);
    else if (way == 2)
        CHECK(sem_clockwait(&semaphore, CLOCK_MONOTONIC, deadline) < 0 && errno == ETIMEDOUT);
    else if (way == 3)
        CHECK_EQUAL(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, deadline, NULL), 0);
    else
        while (syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, deadline, NULL, ~0U) < 0 &&
               errno == EINTR)
            continue;
}

/* No wait ends early. One that ended late by the downtime, or by another kernel's uptime, would stop the
 * laps. */
static void *wait_again_and_again(void *way)
{
    for (; !stops; beats[(uintptr_t)way]++) {
        struct timespec deadline;
        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += (deadline.tv_nsec + WAIT_NS) / 1000000000;
        deadline.tv_nsec = (deadline.tv_nsec + WAIT_NS) % 1000000000;
        wait_until((uintptr_t)way, &deadline);
        CHECK(read_clock(CLOCK_MONOTONIC) >= (double)deadline.tv_sec + (double)deadline.tv_nsec * 1e-9);
    }
    return NULL;
}

/* It is mostly inside the vDSO when it is saved. */
static void *read_clocks(void *unused)
{
    static const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME,
                                       CLOCK_PROCESS_CPUTIME_ID};
    double last[LENGTH(clocks)] = {0};
    for (size_t turn = 0; !stops; turn++) {
        size_t i = turn % 1000 < LENGTH(clocks) ? turn % 1000 : 0;
        double now = read_clock(clocks[i]);
        CHECK(now >= last[i]);
        last[i] = now;
    }
    return unused;
}

__attribute__((target("avx"))) static void *count_in_a_register(void *unused)
{
    __m256d counts = _mm256_setzero_pd();
    while (!stops)
        counts = _mm256_add_pd(counts, _mm256_set1_pd(1));
    CHECK(counts[0] > 0 && counts[3] == counts[0]);
    return unused;
}

static void on_timer_thread(union sigval value)
{
    beats[value.sival_int]++;
}

static bool all_have_beaten(unsigned long *before)
{
    for (size_t i = 0; i < LENGTH(beats); i++)
        if (beats[i] < before[i] + 2)
            return false;
    for (size_t i = 0; i < LENGTH(beats); i++)
        before[i] = beats[i];
    return true;
}

static void start_timers(timer_t timers[3], int *timer_fd, int *signal_fd)
{
    static const struct itimerspec often = {{0, 20000000}, {0, 20000000}};
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    struct sigevent by_signal = {{.sival_int = WAYS}, SIGRTMIN, .sigev_notify = SIGEV_SIGNAL};
    struct sigevent by_thread = {{.sival_int = WAYS + 1}, .sigev_notify = SIGEV_THREAD};
    by_thread.sigev_notify_function = on_timer_thread;
    for (int i = 0; i < 3; i++)
        CHECK(timer_create(CLOCK_MONOTONIC, i == 2 ? &by_thread : &by_signal, &timers[i]) == 0 &&
              timer_settime(timers[i], 0, &often, NULL) == 0);
    CHECK(timer_delete(timers[0]) == 0); /* which leaves a gap in the ids */
    *timer_fd = timerfd_create(CLOCK_MONOTONIC, 0);
    *signal_fd = signalfd(-1, &signals, 0);
    CHECK(timerfd_settime(*timer_fd, 0, &often, NULL) == 0);
}

int main(void)
{
    timer_t timers[3];
    int timer_fd, signal_fd;
    start_timers(timers, &timer_fd, &signal_fd);
    join_job(0);
    pthread_t threads[WAYS + 2];
    for (uintptr_t i = 0; i < LENGTH(threads); i++)
        pthread_create(&threads[i], NULL,
                       i < WAYS    ? wait_again_and_again
                       : i == WAYS ? read_clocks
                                   : count_in_a_register,
                       (void *)i);
    for (unsigned long before[LENGTH(beats)] = {0}; !stops;) {
        uint64_t ticks;
        struct signalfd_siginfo info;
        CHECK(read(timer_fd, &ticks, sizeof(ticks)) == sizeof(ticks) &&
              read(signal_fd, &info, sizeof(info)) > 0);
        beats[WAYS] += info.ssi_int == WAYS;
        if (!all_have_beaten(before))
            continue;
        struct itimerspec left;
        struct timeval wall;
        CHECK(timer_gettime(timers[1], &left) == 0 && left.it_interval.tv_nsec > 0 &&
              gettimeofday(&wall, NULL) == 0);
        printf("lap %f %ld %ld\n", read_clock(CLOCK_MONOTONIC), wall.tv_sec, time(NULL));
        fflush(stdout);
        stops = file_exists("stop");
    }
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    say("passed");
    return 0;
}
