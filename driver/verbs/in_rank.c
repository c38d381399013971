/* What libibverbs needs before a rank uses it. */
#include "driver/verbs/verbs.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* The filter is this thread's alone, and ends with it. */
static void *list_without_netlink(void *result)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct ibv_device **devices = NULL;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_LENGTH(steps), steps}) == 0)
        devices = ibv_get_device_list(NULL);
    *(int *)result = devices ? 0 : errno;
    if (devices)
        ibv_free_device_list(devices);
    return NULL;
}

/* libibverbs keeps a device's name, driver and node for as long as netlink lists one with the same index,
 * which another host's has too. It cannot be unloaded, and has no call that forgets. But a listing that has
 * to do without netlink knows no indexes, and so replaces every device. */
static int forget_devices(struct reason *why)
{
    pthread_t thread;
    int result = 0, error = pthread_create(&thread, NULL, list_without_netlink, &result);
    if (error == 0)
        pthread_join(thread, NULL);
    error = error != 0 ? error : result;
    return error == 0
               ? 0
               : fail(why, -error, "cannot have libibverbs forget the last host: %s", errno_text(error));
}

int verbs_prepare_rank(bool is_restored, struct reason *why)
{
    /* Before Linux 5.12, a fork would move pages from under the NIC. */
    if (ibv_fork_init() != 0)
        return fail(why, -EBUSY, "the program has used verbs in a way that does not allow for a fork");
    return is_restored ? forget_devices(why) : 0;
}
