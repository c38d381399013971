#include "ckptd/store/part.h"

#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FLUSH_BYTES (8 * MIB)
#define READ_BYTES (256 * KIB)

int part_create(struct part_writer *writer, const char *directory, uint32_t generation, const char *name,
                struct reason *why)
{
    *writer = (struct part_writer){.fd = -1, .checksum = XXH3_createState()};
    copy_text(writer->part.name, sizeof(writer->part.name), name);
    if (!writer->checksum)
        return fail(why, -ENOMEM, "out of memory");
    XXH3_128bits_reset(writer->checksum);
    int error = store_path(writer->path, directory, generation, name, why);
    if (error < 0)
        return error;
    writer->fd = open(writer->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return writer->fd < 0 ? fail_errno(why, "cannot make %s", writer->path) : 0;
}

int part_append(struct part_writer *writer, const void *bytes, size_t length, struct reason *why)
{
    XXH3_128bits_update(writer->checksum, bytes, length);
    int error = write_fully(writer->fd, bytes, length);
    if (error < 0)
        return fail(why, error, "cannot write %s: %s", writer->path, errno_text(error));
    writer->part.bytes += length;
    /* So that the disk works while we do, and the final sync has little left. */
    if (writer->part.bytes - writer->flushed >= FLUSH_BYTES) {
        sync_file_range(writer->fd, (off_t)writer->flushed, 0, SYNC_FILE_RANGE_WRITE);
        writer->flushed = writer->part.bytes;
    }
    return 0;
}

int part_close(struct part_writer *writer, int error, struct manifest_part *part, struct reason *why)
{
    if (error == 0 && fsync(writer->fd) < 0)
        error = fail_errno(why, "cannot write %s", writer->path);
    if (writer->fd >= 0 && close(writer->fd) < 0 && error == 0)
        error = fail_errno(why, "cannot write %s", writer->path);
    if (error == 0) {
        checksum_to_text(XXH3_128bits_digest(writer->checksum), writer->part.checksum);
        *part = writer->part;
    }
    XXH3_freeState(writer->checksum);
    return error;
}

int part_write_whole(const char *directory, uint32_t generation, const char *name, const void *bytes,
                     size_t length, struct manifest_part *part, struct reason *why)
{
    struct part_writer writer;
    int error = part_create(&writer, directory, generation, name, why);
    if (error == 0)
        error = part_append(&writer, bytes, length, why);
    return part_close(&writer, error, part, why);
}

/* Returns the file's length. */
static int64_t checksum_file(int fd, char checksum[CHECKSUM_TEXT])
{
    XXH3_state_t *state = XXH3_createState();
    char *buffer = malloc(READ_BYTES);
    int64_t total = 0;
    ssize_t length = -ENOMEM;
    if (state && buffer) {
        XXH3_128bits_reset(state);
        for (; (length = read_fully(fd, buffer, READ_BYTES)) > 0; total += length)
            XXH3_128bits_update(state, buffer, (size_t)length);
        checksum_to_text(XXH3_128bits_digest(state), checksum);
    }
    free(buffer);
    XXH3_freeState(state);
    return length < 0 ? length : total;
}

int part_verify(const char *directory, uint32_t generation, const struct manifest_part *part,
                struct reason *why)
{
    char path[PATH_MAX], checksum[CHECKSUM_TEXT] = "";
    int error = store_path(path, directory, generation, part->name, why);
    if (error < 0)
        return error;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(why, "cannot open %s", path);
    int64_t length = checksum_file(fd, checksum);
    close(fd);
    if (length < 0)
        return fail(why, (int)length, "cannot read %s: %s", path, errno_text((int)length));
    if ((uint64_t)length != part->bytes)
        return fail(why, -EBADMSG, "%s has %ld bytes, and should have %lu", path, length, part->bytes);
    return strcmp(checksum, part->checksum) == 0 ? 0 : fail(why, -EBADMSG, "%s fails its checksum", path);
}
