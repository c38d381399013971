#include "libclient/ofi/lock.h"

#include "proto/base/clock.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

struct ofi_lock ofi_lock;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool has_been_taken;

void ofi_enter_slowly(void)
{
    pthread_mutex_lock(&mutex);
    if (!has_been_taken) {
        has_been_taken = true;
        /* Registering is also libbelay's first step, and its first after a restart. */
        if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0)
            atomic_store(&ofi_lock.favourite, __builtin_thread_pointer());
    } else if (atomic_exchange(&ofi_lock.favourite, NULL)) {
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
        while (atomic_load(&ofi_lock.inside))
            clock_nap(10 * MICROSECOND);
    }
}

void ofi_leave_slowly(void)
{
    pthread_mutex_unlock(&mutex);
}
