#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define FDS_FOR_A_WALK 8
#define USUAL_PIPE_BYTES (64 * KIB)
#define ALL_WIDE_PIPES_BYTES (16 * MIB) /* before the kernel rounds each up to a power of two */

ssize_t read_fully(int fd, void *buffer, size_t length)
{
    size_t done = 0;
    while (done < length) {
        ssize_t got = read(fd, (char *)buffer + done, length - done);
        if (got == 0)
            break;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return -errno;
    }
    return (ssize_t)done;
}

static ssize_t send_quietly(int socket, const void *buffer, size_t length)
{
    return send(socket, buffer, length, MSG_NOSIGNAL);
}

static int put_fully(ssize_t (*put)(int, const void *, size_t), int fd, const void *buffer, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = put(fd, (const char *)buffer + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}

int write_fully(int fd, const void *buffer, size_t length)
{
    return put_fully(write, fd, buffer, length);
}

int send_fully(int socket, const void *buffer, size_t length)
{
    return put_fully(send_quietly, socket, buffer, length);
}

ssize_t read_text_file(const char *path, char *text, size_t capacity)
{
    text[0] = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    ssize_t length = read_fully(fd, text, capacity - 1);
    close(fd);
    text[length < 0 ? 0 : length] = '\0';
    return length;
}

void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void widen_pipe(int fd, size_t count)
{
    size_t bytes = min_u64(ALL_WIDE_PIPES_BYTES / count, WIDE_PIPE_BYTES);
    if (bytes > USUAL_PIPE_BYTES)
        fcntl(fd, F_SETPIPE_SZ, (int)bytes);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, FDS_FOR_A_WALK, FTW_PHYS | FTW_DEPTH | FTW_MOUNT);
}

int install_root(char *path, size_t capacity, int levels)
{
    ssize_t length = readlink("/proc/self/exe", path, capacity - 1);
    if (length < 0)
        return -errno;
    path[length] = '\0';
    for (int level = 0; level < levels; level++) {
        char *slash = strrchr(path, '/');
        if (!slash)
            return -ENOENT;
        *slash = '\0';
    }
    return 0;
}

ssize_t read_memory_of(int thread, void *target, uint64_t address, size_t length)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/mem", thread);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : pread(fd, target, length, (off_t)address);
    got = got < 0 ? -errno : got;
    close_fd(&fd);
    errno = got < 0 ? (int)-got : 0;
    return got;
}
