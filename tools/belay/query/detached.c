#include "tools/belay/query/detached.h"

#include "proto/base/io.h"
#include "proto/base/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *detached_path(const char *directory, const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" DETACHED_DIRECTORY "/%s", directory, name);
    return path;
}

int detached_write(const char *directory, const char *name, const void *bytes, size_t length,
                   struct reason *why)
{
    char draft[PATH_MAX], path[PATH_MAX];
    detached_path(directory, "draft.XXXXXX", draft);
    detached_path(directory, name, path);
    int fd = mkostemp(draft, O_CLOEXEC);
    int error = fd < 0 ? -errno : write_fully(fd, bytes, length);
    if (error == 0 && (fsync(fd) < 0 || rename(draft, path) < 0))
        error = -errno;
    if (error < 0 && fd >= 0)
        unlink(draft);
    close_fd(&fd);
    return error < 0 ? fail(why, error, "cannot write %s: %s", path, errno_text(error)) : 0;
}

int detached_write_status(const char *directory, struct detached_status status, struct reason *why)
{
    char text[32];
    snprintf(text, sizeof(text), "%s %d\n", status.has_ended ? "ended" : "running",
             status.has_ended ? status.status : status.patience_s);
    return detached_write(directory, DETACHED_STATUS, text, strlen(text), why);
}

int detached_read_status(const char *directory, struct detached_status *status)
{
    char path[PATH_MAX], text[32];
    ssize_t length = read_text_file(detached_path(directory, DETACHED_STATUS, path), text, sizeof(text));
    if (length < 0)
        return (int)length;
    *status = (struct detached_status){.has_ended = starts_with(text, "ended ")};
    if (!status->has_ended && !starts_with(text, "running "))
        return -EBADMSG;
    *(status->has_ended ? &status->status : &status->patience_s) =
        (int)strtol(text + strcspn(text, " "), NULL, 10);
    return 0;
}

/* It opens the file anew, which is what makes NFS show a change. */
int detached_copy(const char *directory, const char *name, int to, int64_t *offset, int64_t end)
{
    char path[PATH_MAX], bytes[64 * KIB];
    int fd = open(detached_path(directory, name, path), O_RDONLY | O_CLOEXEC), error = 0;
    for (ssize_t got;
         error == 0 && *offset < end &&
         (got = pread(fd, bytes, min_u64(sizeof(bytes), (uint64_t)(end - *offset)), *offset)) > 0;
         *offset += got)
        error = write_fully(to, bytes, (size_t)got);
    close_fd(&fd);
    return error;
}
