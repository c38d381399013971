#include "ckptd/store/pack_reader.h"

#include "ckptd/store/packs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct pack_reader *pack_reader_new(const char *directory)
{
    struct pack_reader *reader = calloc(1, sizeof(*reader));
    if (!reader || !(reader->context = ZSTD_createDCtx())) {
        free(reader);
        return NULL;
    }
    reader->directory = directory;
    return reader;
}

void pack_reader_free(struct pack_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < min_u64(reader->opened, ARRAY_LENGTH(reader->packs)); i++)
        close(reader->packs[i].fd);
    ZSTD_freeDCtx(reader->context);
    free(reader);
}

static int fd_of(struct pack_reader *reader, struct pack_id id, struct reason *why)
{
    for (size_t i = 0; i < min_u64(reader->opened, ARRAY_LENGTH(reader->packs)); i++)
        if (pack_ids_match(reader->packs[i].id, id))
            return reader->packs[i].fd;
    char path[PATH_MAX];
    int fd = pack_open(reader->directory, id, path, why);
    if (fd < 0)
        return fd;
    struct open_pack *slot = &reader->packs[reader->opened % ARRAY_LENGTH(reader->packs)];
    if (reader->opened++ >= ARRAY_LENGTH(reader->packs))
        close(slot->fd);
    *slot = (struct open_pack){id, fd};
    return fd;
}

void pack_reader_expect(struct pack_reader *reader, const struct chunk *chunk)
{
    posix_fadvise(fd_of(reader, chunk->pack, &(struct reason){""}), (off_t)chunk->offset, chunk->stored_bytes,
                  POSIX_FADV_WILLNEED);
}

int pack_reader_get(struct pack_reader *reader, const struct chunk *chunk, void *pages, struct reason *why)
{
    int fd = fd_of(reader, chunk->pack, why);
    if (fd < 0)
        return fd;
    bool is_frame = chunk->stored_bytes < chunk->bytes;
    ssize_t length = pread(fd, is_frame ? reader->frame : pages, chunk->stored_bytes, (off_t)chunk->offset);
    int error = length < 0 ? -errno : 0;
    /* Or the page cache would grow as much as the job. Frames stay, since ranks share their libraries. */
    if (!is_frame)
        posix_fadvise(fd, (off_t)chunk->offset, chunk->stored_bytes, POSIX_FADV_DONTNEED);
    uint64_t hash[2];
    if (length == chunk->stored_bytes &&
        (!is_frame || ZSTD_decompressDCtx(reader->context, pages, chunk->bytes, reader->frame,
                                          (size_t)length) == chunk->bytes)) {
        chunk_hash(pages, chunk->bytes, hash);
        if (memcmp(hash, chunk->hash, sizeof(hash)) == 0)
            return 0;
    }
    char name[PART_NAME_MAX];
    pack_name(name, chunk->pack);
    return error < 0
               ? fail(why, error, "cannot read %s/" STORE_PACKS "/%s: %s", reader->directory, name,
                      errno_text(error))
               : fail(why, -EBADMSG, "%s/" STORE_PACKS "/%s fails its checksum, in the %u bytes from %lu on",
                      reader->directory, name, chunk->stored_bytes, chunk->offset);
}
