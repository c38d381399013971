#include "ckptd/store/appender.h"

#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK_BYTES (4 * MIB)

static unsigned char *blocks; /* kept, since fresh pages cost more than a small checkpoint does */

void appender_open(struct appender *appender, int fd)
{
    *appender = (struct appender){.fd = fd};
    fcntl(fd, F_SETFL, O_DIRECT); /* a file system that refuses is written as usual */
    size_t bytes = APPENDER_BLOCKS * BLOCK_BYTES + HUGE_PAGE_BYTES;
    void *memory =
        blocks ? NULL : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        appender->error = -ENOMEM;
    } else if (memory) {
        madvise(memory, bytes, MADV_HUGEPAGE);
        madvise(memory, bytes, MADV_DONTFORK);
        blocks = (unsigned char *)round_up((uintptr_t)memory, HUGE_PAGE_BYTES);
    }
}

static void *write_block(void *argument)
{
    struct block_write *write = argument;
    bool has_given_up_direct = false;
    for (uint64_t done = 0; done < write->length && write->error == 0;) {
        ssize_t written =
            pwrite(write->fd, write->bytes + done, write->length - done, (off_t)(write->offset + done));
        /* Some take the flag and refuse the write: an overlay on tmpfs, or blocks larger than a page. */
        bool is_refused = written < 0 && errno == EINVAL && !has_given_up_direct;
        if (is_refused)
            has_given_up_direct = fcntl(write->fd, F_SETFL, 0) == 0;
        if (written < 0 && !(is_refused && has_given_up_direct))
            write->error = -errno;
        done += written < 0 ? 0 : (uint64_t)written;
    }
    return NULL;
}

static void await_write(struct appender *appender, struct block_write *write)
{
    if (write->has_thread)
        pthread_join(write->thread, NULL);
    write->has_thread = false;
    appender->error = appender->error < 0 ? appender->error : write->error;
}

static struct block_write *describe_write(struct appender *appender, uint64_t offset, uint64_t length)
{
    size_t index = offset / BLOCK_BYTES % APPENDER_BLOCKS;
    appender->writes[index] =
        (struct block_write){.fd = appender->fd, .bytes = blocks + index * BLOCK_BYTES, offset, length};
    return &appender->writes[index];
}

int appender_add(struct appender *appender, const void *bytes, size_t length)
{
    for (size_t done = 0, step; done < length && appender->error == 0; done += step) {
        step = min_u64(length - done, BLOCK_BYTES - appender->bytes % BLOCK_BYTES);
        memcpy(blocks + appender->bytes % (APPENDER_BLOCKS * BLOCK_BYTES), (const char *)bytes + done, step);
        if ((appender->bytes += step) % BLOCK_BYTES != 0)
            continue;
        struct block_write *write = describe_write(appender, appender->bytes - BLOCK_BYTES, BLOCK_BYTES);
        if (!(write->has_thread = pthread_create(&write->thread, NULL, write_block, write) == 0))
            write_block(write);
        await_write(appender, &appender->writes[appender->bytes / BLOCK_BYTES % APPENDER_BLOCKS]);
    }
    return appender->error;
}

static void await_all(struct appender *appender)
{
    for (size_t i = 0; i < APPENDER_BLOCKS; i++)
        await_write(appender, &appender->writes[i]);
}

int appender_seal(struct appender *appender)
{
    uint64_t rest = appender->bytes % BLOCK_BYTES;
    await_all(appender);
    if (appender->error == 0)
        write_block(describe_write(appender, appender->bytes - rest, round_up(rest, PAGE_BYTES)));
    await_all(appender);
    return appender->error == 0 &&
                   (ftruncate(appender->fd, (off_t)appender->bytes) < 0 || fsync(appender->fd) < 0)
               ? -errno
               : appender->error;
}

void appender_close(struct appender *appender)
{
    await_all(appender);
    close_fd(&appender->fd);
}
