#include "tools/belay/query/mailbox.h"

#include "ckptd/store/lock.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FINDINGS "findings."
#define UNIQUE "XXXXXX"

struct letter {
    char kind; /* a digit */
    char unique[sizeof(UNIQUE) - 1];
    char newline;
};

static int open_lock(const char *directory, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/" STORE_LOCK, directory);
    return open(path, flags | O_CLOEXEC);
}

void mailbox_read(const char *directory, void (*on_letter)(uint32_t kind, int file))
{
    static off_t read_so_far = LOCK_HEADER_BYTES;
    int fd = open_lock(directory, O_RDONLY);
    for (struct letter letter; pread(fd, &letter, sizeof(letter), read_so_far) == sizeof(letter);) {
        read_so_far += sizeof(letter);
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/" FINDINGS "%.*s", directory, (int)sizeof(letter.unique),
                 letter.unique);
        int file = memchr(letter.unique, '/', sizeof(letter.unique))
                       ? -1
                       : open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
        if (file >= 0)
            on_letter((uint32_t)(letter.kind - '0'), file);
    }
    close_fd(&fd);
}

int mailbox_post(const char *directory, uint32_t kind, const struct inquiry_hosts *hosts, char path[PATH_MAX],
                 struct reason *why)
{
    if (!lock_is_held(directory))
        return -ESRCH;
    snprintf(path, PATH_MAX, "%s/" FINDINGS UNIQUE, directory);
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0)
        return fail_errno(why, "cannot write in %s", directory);
    inquiry_write_hosts(file, hosts);
    close(file);
    struct letter letter = {.kind = (char)('0' + kind), .newline = '\n'};
    memcpy(letter.unique, path + strlen(path) - sizeof(letter.unique), sizeof(letter.unique));
    int fd = open_lock(directory, O_WRONLY | O_APPEND);
    int error = fd < 0 ? -errno : write_fully(fd, &letter, sizeof(letter));
    close_fd(&fd);
    if (error < 0)
        unlink(path);
    return error < 0 ? fail(why, error, "cannot write in %s: %s", directory, errno_text(error)) : 0;
}
