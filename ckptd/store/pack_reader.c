#include "ckptd/store/pack_reader.h"

#include "ckptd/store/packs.h"
#include "ckptd/store/parity.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *preferred;

void pack_readers_prefer(const char *directory)
{
    preferred = directory;
}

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

static void close_pack(struct open_pack *pack)
{
    close(pack->fd);
    close_fd(&pack->direct_fd);
}

static void free_one(struct pack_reader *reader)
{
    if (!reader)
        return;
    read_ahead_end(&reader->ahead);
    for (size_t i = 0; i < min_u64(reader->opened, ARRAY_LENGTH(reader->packs)); i++)
        close_pack(&reader->packs[i]);
    ZSTD_freeDCtx(reader->context);
    free(reader);
}

void pack_reader_free(struct pack_reader *reader)
{
    if (reader)
        free_one(reader->fallback);
    free_one(reader);
}

static int find_pack(struct pack_reader *reader, struct pack_id id, struct open_pack **pack,
                     struct reason *why)
{
    for (*pack = reader->packs; *pack < reader->packs + min_u64(reader->opened, ARRAY_LENGTH(reader->packs));
         ++*pack)
        if (pack_ids_match((*pack)->id, id))
            return 0;
    char path[PATH_MAX];
    int fd = preferred && !reader->is_fallback ? pack_open(preferred, id, path, why) : -1;
    if (fd < 0 && (fd = pack_open(reader->directory, id, path, why)) < 0)
        return fd;
    *pack = &reader->packs[reader->opened % ARRAY_LENGTH(reader->packs)];
    if (reader->opened++ >= ARRAY_LENGTH(reader->packs))
        close_pack(*pack);
    **pack = (struct open_pack){id, fd, open(path, O_RDONLY | O_DIRECT | O_NONBLOCK | O_CLOEXEC)};
    return 0;
}

/* Frames go through the page cache, since ranks share their libraries. */
void pack_reader_expect(struct pack_reader *reader, const struct chunk *chunk)
{
    struct open_pack *pack;
    if (find_pack(reader, chunk->pack, &pack, &(struct reason){""}) < 0)
        return;
    if (chunk->stored_bytes == chunk->bytes && pack->direct_fd >= 0)
        read_ahead_begin(&reader->ahead, pack->direct_fd, chunk);
    else
        posix_fadvise(pack->fd, (off_t)chunk->offset, chunk->stored_bytes, POSIX_FADV_WILLNEED);
}

static bool unpack(struct pack_reader *reader, const struct chunk *chunk, const void *stored, void *pages)
{
    uint64_t hash[2];
    if (chunk->stored_bytes == chunk->bytes)
        memcpy(pages, stored, chunk->bytes);
    else if (ZSTD_decompressDCtx(reader->context, pages, chunk->bytes, stored, chunk->stored_bytes) !=
             chunk->bytes)
        return false;
    chunk_hash(pages, chunk->bytes, hash);
    return memcmp(hash, chunk->hash, sizeof(hash)) == 0;
}

static int get(struct pack_reader *reader, const struct chunk *chunk, void *pages, struct reason *why)
{
    const void *stored = read_ahead_take(&reader->ahead, chunk);
    reader->has_mended = false;
    if (stored && unpack(reader, chunk, stored, pages))
        return 0;
    struct open_pack *pack;
    int error = find_pack(reader, chunk->pack, &pack, why);
    if (error < 0)
        return error;
    ssize_t length = pread(pack->fd, reader->stored, chunk->stored_bytes, (off_t)chunk->offset);
    error = length < 0 ? -errno : 0;
    if (chunk->stored_bytes == chunk->bytes)
        posix_fadvise(pack->fd, (off_t)chunk->offset, chunk->stored_bytes, POSIX_FADV_DONTNEED);
    if (length == chunk->stored_bytes && unpack(reader, chunk, reader->stored, pages))
        return 0;
    reader->has_mended = parity_rebuild(pack->fd, chunk->offset, chunk->stored_bytes, reader->stored) == 0 &&
                         unpack(reader, chunk, reader->stored, pages);
    if (reader->has_mended)
        return 0;
    char name[PART_NAME_MAX];
    pack_name(name, chunk->pack);
    return error < 0
               ? fail(why, error, "cannot read %s/" STORE_PACKS "/%s: %s", reader->directory, name,
                      errno_text(error))
               : fail(why, -EBADMSG, "%s/" STORE_PACKS "/%s fails its checksum, in the %u bytes from %lu on",
                      reader->directory, name, chunk->stored_bytes, chunk->offset);
}

int pack_reader_get(struct pack_reader *reader, const struct chunk *chunk, void *pages, struct reason *why)
{
    int error = get(reader, chunk, pages, why);
    if (error == 0 || !preferred ||
        (!reader->fallback && !(reader->fallback = pack_reader_new(reader->directory))))
        return error;
    reader->fallback->is_fallback = true;
    return get(reader->fallback, chunk, pages, why);
}
