#include "ckptd/store/verify.h"

#include "ckptd/store/needs.h"
#include "ckptd/store/pack_reader.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/parity.h"
#include "ckptd/store/part.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int verify_files(const char *directory, const struct manifest *manifest, struct reason *why)
{
    int error = 0;
    for (const struct manifest_part *part = manifest->parts;
         part < manifest->parts + manifest->part_count && error == 0; part++) {
        struct pack_id id;
        void *bytes = NULL;
        error = pack_id_of(part->name, &id)
                    ? pack_check(directory, id, part->bytes, why)
                    : part_read(directory, manifest->job.generation, part, &bytes, why);
        free(bytes);
    }
    return error;
}

static void note_damage(const struct verification *verification, const char *path, uint64_t offset,
                        const void *right, size_t length)
{
    char where[64];
    snprintf(where, sizeof(where), "the %zu bytes from %lu on", length, offset);
    int fd = verification->repairs ? open(path, O_WRONLY | O_DSYNC | O_CLOEXEC) : -1;
    int error =
        verification->repairs && (fd < 0 || pwrite(fd, right, length, (off_t)offset) < 0) ? -errno : 0;
    close_fd(&fd);
    verification->on_damage(path, where, error);
}

void verify_parity(const struct verification *verification, const char *directory, struct pack_id id)
{
    static const struct pack_header header = {PACK_MAGIC, PACK_VERSION};
    char path[PATH_MAX];
    bool is_damaged;
    size_t wrong = 0;
    pack_path(path, directory, id);
    int fd = open(path, O_RDONLY | O_CLOEXEC), version = pack_version(fd, &is_damaged);
    if (version > PACK_VERSION_OLDEST && is_damaged)
        note_damage(verification, path, 0, &header, sizeof(header));
    int error = version > PACK_VERSION_OLDEST ? parity_check(fd, false, &wrong) : 0;
    close_fd(&fd);
    if (wrong > 0 && verification->repairs)
        error = (fd = open(path, O_RDWR | O_CLOEXEC)) < 0 ? -errno : parity_check(fd, true, &wrong);
    close_fd(&fd);
    if (wrong > 0 || error < 0)
        verification->on_damage(path, "its parity, or in bytes that are no longer used", error);
}

struct reading {
    struct verification *verification;
    struct pack_reader *reader;
    struct reason *why;
};

static int verify_chunk(const struct chunk *chunk, void *context)
{
    struct verification *verification = ((struct reading *)context)->verification;
    struct pack_reader *reader = ((struct reading *)context)->reader;
    static unsigned char pages[CHUNK_BYTES_MAX];
    const struct chunk *known = chunk_index_find(&verification->whole, chunk->hash);
    if (known && memcmp(known, chunk, sizeof(*known)) == 0)
        return 0;
    int error = pack_reader_get(reader, chunk, pages, ((struct reading *)context)->why);
    if (error < 0)
        return error;
    char path[PATH_MAX];
    if (reader->has_mended) {
        pack_path(path, reader->directory, chunk->pack);
        note_damage(verification, path, chunk->offset, reader->stored, chunk->stored_bytes);
    }
    chunk_index_add(&verification->whole, chunk);
    verification->on_progress(chunk->stored_bytes);
    return 0;
}

int verify_chunks(struct verification *verification, const char *directory, const struct manifest *manifest,
                  struct reason *why)
{
    struct pack_reader *reader = pack_reader_new(directory);
    int error = reader ? needs_load_and_visit(directory, manifest, 0, manifest->job.size, verify_chunk,
                                              &(struct reading){verification, reader, why}, why)
                       : fail(why, -ENOMEM, "out of memory");
    pack_reader_free(reader);
    return error;
}
