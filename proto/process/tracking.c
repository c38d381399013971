#include "proto/process/tracking.h"

#include "proto/base/io.h"
#include "proto/base/raw_syscall.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#define USER_MODE_ONLY 1                              /* which needs no privilege */
#define PROTECTS_SHARED_AND_ASYNC (1 << 12 | 1 << 15) /* Linux 6.7 */

int tracking_open_userfaults(uint64_t features)
{
    int fd = (int)raw_syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY, 0, 0);
    if (fd >= 0 &&
        ioctl(fd, UFFDIO_API,
              &(struct uffdio_api){UFFD_API, .features = PROTECTS_SHARED_AND_ASYNC | features}) < 0)
        close_fd(&fd);
    return fd < 0 ? -1 : fd;
}
