#include "tools/belay/recovery/leases.h"

#include "proto/base/clock.h"
#include "proto/base/futex.h"
#include "proto/launch/lease.h"
#include "tools/belay/supervisor/supervisor.h"

#include <pthread.h>
#include <signal.h>

static pthread_t thread;
static _Atomic uint32_t stop;
static bool is_renewing;
static int64_t interval;

void leases_renew(void)
{
    int64_t now = clock_read(CLOCK_BOOTTIME);
    line_send(EVERY_LINE, CHANNEL_LEASE, 0, &now, sizeof(now));
}

static void *renew(void *unused)
{
    while (futex_wait(&stop, false, interval), !stop)
        leases_renew();
    return unused;
}

void leases_begin(void)
{
    sigset_t all, before;
    sigfillset(&all);
    stop = false;
    interval = launch_lease_ms(start.launch) * MILLISECOND / LEASE_RENEWALS;
    pthread_sigmask(SIG_SETMASK, &all, &before);
    is_renewing = interval > 0 && pthread_create(&thread, NULL, renew, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int64_t leases_end(void)
{
    int64_t end = 0;
    int64_t length = launch_lease_ms(start.launch) * MILLISECOND;
    if (is_renewing) {
        futex_store_and_wake(&stop, true);
        pthread_join(thread, NULL);
        end = clock_now() + lease_wait(length);
    }
    is_renewing = false;
    for (size_t i = 0; i < nodes.called_count; i++)
        if (nodes.called[i].holds_lease)
            return end;
    return 0;
}
