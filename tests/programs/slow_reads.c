/* Preloaded into ckptd: holds its reads of chunks up until there is a file "read". */
#undef _FORTIFY_SOURCE

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) ssize_t pread(int fd, void *bytes, size_t length, off_t offset)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    while (offset > 0 && readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, ".pack") &&
           access("read", F_OK) < 0)
        usleep(2000);
    return syscall(SYS_pread64, fd, bytes, length, offset);
}
