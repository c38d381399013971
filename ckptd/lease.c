#include "ckptd/lease.h"

#include "ckptd/job.h"
#include "proto/base/clock.h"
#include "proto/launch/lease.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static struct lease lease;
static int from_run, to_loop;
static timer_t killer;

static void set_end(int64_t end)
{
    timer_settime(killer, TIMER_ABSTIME, &(struct itimerspec){.it_value = ns_to_timespec(end)}, NULL);
}

static void renew(int64_t sent_at)
{
    set_end(lease_renew(&lease, sent_at, clock_read(CLOCK_BOOTTIME)));
}

static void *read_channel(void *unused)
{
    bool is_stopped = false;
    for (struct channel_frame frame; channel_receive(from_run, &frame) == 0; free(frame.body)) {
        int64_t sent_at;
        /* While the user has the job stopped, its ranks do nothing and nobody renews. */
        if (frame.type == CHANNEL_SIGNAL && (frame.value == SIGSTOP || frame.value == SIGCONT)) {
            is_stopped = frame.value == SIGSTOP;
            set_end(is_stopped ? 0 : clock_read(CLOCK_BOOTTIME) + lease.length);
        }
        if (frame.type != CHANNEL_LEASE) {
            channel_send(to_loop, frame.type, frame.value, frame.body, frame.length);
        } else if (frame.length == sizeof(sent_at) && !is_stopped) {
            renew(*(int64_t *)memcpy(&sent_at, frame.body, sizeof(sent_at)));
            tell_run_of_life();
        }
    }
    close(to_loop);
    return unused;
}

int lease_start(uint32_t length_ms, int64_t sent_at, struct reason *why)
{
    int ends[2];
    lease = lease_begin(length_ms * MILLISECOND, sent_at, clock_read(CLOCK_BOOTTIME));
    if (timer_create(CLOCK_BOOTTIME, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL},
                     &killer) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        (from_run = fcntl(CHANNEL_FD, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno(why, "cannot keep a lease");
    dup3(ends[0], CHANNEL_FD, O_CLOEXEC);
    close(ends[0]);
    job_listen(NULL);
    to_loop = ends[1];
    renew(sent_at);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, read_channel, NULL);
    return error == 0 ? 0 : fail(why, -error, "cannot start a thread for the lease: %s", errno_text(error));
}
