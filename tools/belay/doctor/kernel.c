/* What Belay uses of Linux beyond 4.15. Each is tried, since distributions add features and containers deny
 * them. */
#include "proto/base/io.h"
#include "proto/base/raw_syscall.h"
#include "proto/process/tracking.h"
#include "tools/belay/cli.h"
#include "tools/belay/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

/* Between two children of one parent, as ranks are. */
static void check_attach(void)
{
    static char word = 'b';
    int ready[2], status = EIO << 8;
    pid_t target = pipe(ready) < 0 ? -1 : fork();
    if (target == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
        _exit(write_fully(ready[1], &word, 1) < 0 || pause());
    }
    pid_t reader = target < 0 || read_fully(ready[0], &word, 1) != 1 ? -1 : fork();
    if (reader == 0) {
        struct iovec place = {&word, 1};
        _exit(process_vm_readv(target, &place, 1, &place, 1, 0) == 1 ? 0 : errno);
    }
    if (reader > 0)
        waitpid(reader, &status, 0);
    if (target > 0 && kill(target, SIGKILL) == 0)
        waitpid(target, NULL, 0);
    if (status == 0)
        report(FINE, "cross-memory attach", NULL, "works");
    else
        report(HAMPERED, "cross-memory attach",
               "set the sysctl kernel.yama.ptrace_scope to 1 or 0; in a container, allow process_vm_readv.",
               "is denied (%s), so large messages take two copies",
               WIFEXITED(status) ? errno_text(WEXITSTATUS(status)) : strsignal(WTERMSIG(status)));
}

static bool has_membarrier(void)
{
    return raw_syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
}

static bool has_restore_calls(void)
{
    return prctl(PR_SET_MM, PR_SET_MM_MAP_SIZE, &(unsigned){0}, 0, 0) == 0;
}

/* The flags are checked before the missing filter is. */
static bool has_listener(void)
{
    return raw_syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                       SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_TSYNC |
                           SECCOMP_FILTER_FLAG_TSYNC_ESRCH,
                       0) == -EFAULT;
}

static bool has_socket_diagnosis(void)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {{sizeof(request), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                 {.sdiag_family = AF_UNIX}};
    struct nlmsghdr reply = {0};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    bool has_answer =
        send(fd, &request, sizeof(request), 0) > 0 && recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) > 0;
    close_fd(&fd);
    return has_answer && reply.nlmsg_type != NLMSG_ERROR;
}

static bool has_fixed_addresses(void)
{
    int before = personality(ADDR_NO_RANDOMIZE);
    return before >= 0 && personality((unsigned)before) >= 0;
}

/* An empty range checks the advice alone. */
static bool has_populate(void)
{
    return madvise(NULL, 0, MADVISE_POPULATE_WRITE) == 0;
}

static bool has_collapse(void)
{
    return madvise(NULL, 0, MADVISE_COLLAPSE) == 0;
}

static bool has_page_scan(void)
{
    uint64_t question[12] = {sizeof(question)};
    int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC),
        result = ioctl(fd, _IOWR('f', 16, uint64_t[12]), question);
    close_fd(&fd);
    return result == 0;
}

static bool has_write_tracking(void)
{
    int fd = tracking_open_userfaults(0);
    bool has = fd >= 0;
    close_fd(&fd);
    return has;
}

void check_kernel(void)
{
    // clang-format off
    static const struct {
        bool (*is_there)(void);
        enum verdict without;
        const char *name, *needs, *cost;
    } features[] = {
        {has_membarrier, BROKEN, "membarrier", "Linux 4.16", "no job can run"},
        {has_restore_calls, BROKEN, "PR_SET_MM_MAP", "a kernel with CONFIG_CHECKPOINT_RESTORE", "jobs run, and cannot be saved"},
        {has_listener, HAMPERED, "seccomp listener", "Linux 5.7",
         "changes to files are seen in libc alone, and a job that runs a static program cannot be restarted from before that"},
        {has_socket_diagnosis, HAMPERED, "unix_diag", "the module unix_diag", "a rank that has a socket pair cannot be saved"},
        {has_fixed_addresses, HAMPERED, "personality", "a seccomp profile that allows ADDR_NO_RANDOMIZE",
         "before the first checkpoint, a replay may become a rollback"},
        {has_populate, HAMPERED, "MADV_POPULATE_WRITE", "Linux 5.14", "restarts load memory more slowly"},
        {has_collapse, HAMPERED, "MADV_COLLAPSE", "Linux 6.1 with transparent huge pages", "large messages between nodes are staged in small pages"},
        {has_page_scan, HAMPERED, "PAGEMAP_SCAN", "Linux 6.7", "a checkpoint takes time for address space that was never touched"},
        {has_write_tracking, HAMPERED, "asynchronous userfaultfd", "Linux 6.7", "each checkpoint reads all memory, and may double it"},
    };
    // clang-format on
    struct utsname system;
    size_t found = 0;
    uname(&system);
    for (size_t i = 0; i < ARRAY_LENGTH(features); i++) {
        char fix[128];
        snprintf(fix, sizeof(fix), "it needs %s.", features[i].needs);
        if (features[i].is_there())
            found++;
        else
            report(features[i].without, features[i].name, fix, "is missing, so %s", features[i].cost);
    }
    report(FINE, "kernel", NULL, "Linux %s has %zu of the %zu features that Belay uses", system.release,
           found, ARRAY_LENGTH(features));
    check_attach();
}
