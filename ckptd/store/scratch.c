#include "ckptd/store/scratch.h"

#include "ckptd/files/base/file_state.h"
#include "ckptd/files/base/map.h"
#include "ckptd/store/pack_reader.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/part.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SUFFIX "scratch"

/* Steps through the chunks of a file that are not all zero. */
struct cutter {
    int fd;
    uint64_t size, offset;
    uint32_t bytes;
    unsigned char buffer[CHUNK_BYTES_MAX];
};

/* Returns 1, 0 at the end, or an error. */
static int next_chunk(struct cutter *cutter)
{
    for (struct range data;;) {
        data = file_next_data(cutter->fd, (struct range){cutter->offset + cutter->bytes, cutter->size});
        if (range_is_empty(data))
            return 0;
        cutter->offset = data.start - data.start % CHUNK_BYTES_MAX;
        cutter->bytes = (uint32_t)min_u64(cutter->size - cutter->offset, CHUNK_BYTES_MAX);
        ssize_t length = pread(cutter->fd, cutter->buffer, cutter->bytes, (off_t)cutter->offset);
        if (length != cutter->bytes)
            return length < 0 ? -errno : -ENODATA;
        if (cutter->buffer[0] != 0 || memcmp(cutter->buffer, cutter->buffer + 1, cutter->bytes - 1) != 0)
            return 1;
    }
}

static void cutter_open(struct cutter *cutter, const char *path, uint64_t size)
{
    cutter->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    cutter->size = size;
    cutter->offset = cutter->bytes = 0;
}

struct saver {
    const struct scratch_saving *saving;
    FILE *list;
    struct map first_names; /* of files with several */
    struct compressor compressor;
    struct cutter cutter;
};

static int save_chunks(struct saver *saver, const char *path, struct scratch_record *record,
                       struct scratch_chunk **chunks, struct reason *why)
{
    struct cutter *cutter = &saver->cutter;
    cutter_open(cutter, path, record->size);
    int result = cutter->fd < 0 ? -errno : 0, error = 0;
    while (error == 0 && result >= 0 && (result = next_chunk(cutter)) > 0) {
        struct scratch_chunk *chunk = &ARRAY_ADD(*chunks, record->chunk_count);
        chunk->offset = cutter->offset;
        error = pack_writer_put(saver->saving->pack, &saver->compressor, cutter->buffer, cutter->bytes,
                                &chunk->chunk, why);
        *saver->saving->bytes_stored += cutter->bytes;
    }
    close_fd(&cutter->fd);
    return result < 0 ? fail(why, result, "cannot read the job's file %s: %s", path, errno_text(result))
                      : error;
}

static int save_file(struct saver *saver, const struct scratch_path *given, struct reason *why)
{
    struct file_facts facts;
    char target[PATH_MAX] = "";
    file_look(given->path, AT_SYMLINK_NOFOLLOW, &facts);
    mode_t mode = facts.state.mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode))
        return 0;
    struct scratch_record record = {facts.state.identity, facts.state.size, facts.state.modified_ns, mode,
                                    .flags = given->flags};
    uint64_t key[] = {facts.device, facts.state.identity};
    const char **first_name = S_ISREG(mode) && facts.state.links > 1
                                  ? map_enter(&saver->first_names, KEY_OF(key), sizeof(char *))
                                  : NULL;
    if (S_ISLNK(mode))
        (void)!readlink(given->path, target, sizeof(target) - 1);
    else if (first_name && *first_name)
        copy_text(target, sizeof(target), *first_name);
    else if (first_name)
        *first_name = given->path;
    struct scratch_chunk *chunks = NULL;
    int error = S_ISREG(mode) ? save_chunks(saver, given->path, &record, &chunks, why) : 0;
    record.path_bytes = (uint32_t)strlen(given->path) + 1;
    record.target_bytes = (uint32_t)strlen(target) + 1;
    fwrite(&record, sizeof(record), 1, saver->list);
    fwrite(given->path, record.path_bytes, 1, saver->list);
    fwrite(target, record.target_bytes, 1, saver->list);
    fwrite((char[8]){0}, -(record.path_bytes + record.target_bytes) % 8, 1, saver->list);
    if (chunks)
        fwrite(chunks, sizeof(*chunks), record.chunk_count, saver->list);
    free(chunks);
    return error;
}

int scratch_save(const struct scratch_saving *saving, const struct scratch_path *paths, size_t count,
                 struct manifest_part *part, struct reason *why)
{
    struct saver *saver = checked(calloc(1, sizeof(*saver)));
    char *bytes, name[PART_NAME_MAX];
    size_t length;
    saver->saving = saving;
    saver->list = checked(open_memstream(&bytes, &length));
    saver->compressor.context = checked(ZSTD_createCCtx());
    fwrite(&(struct scratch_header){SCRATCH_MAGIC, SCRATCH_VERSION, saving->host},
           sizeof(struct scratch_header), 1, saver->list);
    int error = 0;
    for (size_t i = 0; i < count && error == 0; i++)
        error = save_file(saver, &paths[i], why);
    if ((ferror(saver->list) | fclose(saver->list)) != 0)
        error = fail(why, -ENOMEM, "out of memory");
    part_name(name, SUFFIX, saving->first_rank, saving->end_rank);
    if (error == 0)
        error = part_write(saving->directory, saving->generation, name, &(struct iovec){bytes, length}, 1,
                           part, why);
    part->host = saving->host;
    ZSTD_freeCCtx(saver->compressor.context);
    map_clear(&saver->first_names);
    free(saver);
    free(bytes);
    return error;
}

/* Returns its length, or 0 if it is malformed. */
static uint64_t parse_file(const char *bytes, uint64_t length, struct scratch_file *file)
{
    const struct scratch_record *record = file->record = (const void *)bytes;
    if (length < sizeof(*record) || record->path_bytes - 2 > PATH_MAX - 2 ||
        record->target_bytes - 1 > PATH_MAX - 1)
        return 0;
    uint64_t at = sizeof(*record) + round_up(record->path_bytes + record->target_bytes, 8);
    if (at > length || record->chunk_count > (length - at) / sizeof(*file->chunks))
        return 0;
    file->path = (const char *)(record + 1);
    file->target = file->path + record->path_bytes;
    file->chunks = (const void *)(bytes + at);
    bool is_whole =
        file->path[0] == '/' && file->target[-1] == '\0' && file->target[record->target_bytes - 1] == '\0';
    for (uint64_t i = 0; i < record->chunk_count; i++)
        is_whole &= file->chunks[i].chunk.bytes <= CHUNK_BYTES_MAX &&
                    file->chunks[i].chunk.stored_bytes <= file->chunks[i].chunk.bytes;
    return is_whole ? at + record->chunk_count * sizeof(*file->chunks) : 0;
}

static int parse_part(struct scratch_sets *sets, const struct manifest_part *part, const char *bytes,
                      bool is_near, struct reason *why)
{
    const struct scratch_header *header = (const void *)bytes;
    if (part->bytes < sizeof(*header) || header->magic != SCRATCH_MAGIC)
        return fail(why, -EBADMSG, "%s has no header", part->name);
    if (header->version != SCRATCH_VERSION)
        return fail(why, -EPROTO, "%s has format version %lu, and this Belay reads version %d", part->name,
                    header->version, SCRATCH_VERSION);
    for (uint64_t at = sizeof(*header), length; at < part->bytes; at += length) {
        struct scratch_file file = {.host = header->host, .is_near = is_near};
        if ((length = parse_file(bytes + at, part->bytes - at, &file)) == 0)
            return fail(why, -EBADMSG, "%s is malformed", part->name);
        ARRAY_ADD(sets->files, sets->count) = file;
    }
    return 0;
}

int scratch_load(struct scratch_sets *sets, struct reason *why)
{
    const struct manifest *manifest = sets->manifest;
    sets->parts = checked(calloc(manifest->part_count + 1, sizeof(*sets->parts)));
    int error = 0;
    for (size_t i = 0; i < manifest->part_count && error == 0; i++) {
        const struct manifest_part *part = &manifest->parts[i];
        uint32_t first, end;
        if (!part_range_of(part->name, SUFFIX, &first, &end))
            continue;
        bool is_near = first < sets->end_rank && sets->first_rank < end;
        if ((is_near || !sets->takes_near_alone) &&
            (error = part_read(sets->directory, manifest->job.generation, part, &sets->parts[i], why)) == 0)
            error = parse_part(sets, part, sets->parts[i], is_near, why);
    }
    return error;
}

void scratch_free(struct scratch_sets *sets)
{
    for (size_t i = 0; sets->parts && i < sets->manifest->part_count; i++)
        free(sets->parts[i]);
    free(sets->parts);
    free(sets->files);
}

bool scratch_has_contents(const struct scratch_file *file, const char *path)
{
    struct cutter *cutter = checked(malloc(sizeof(*cutter)));
    cutter_open(cutter, path, file->record->size);
    const struct scratch_chunk *next = file->chunks, *end = next + file->record->chunk_count;
    int result = -EBADF;
    for (uint64_t hash[2]; cutter->fd >= 0 && (result = next_chunk(cutter)) > 0; next++) {
        chunk_hash(cutter->buffer, cutter->bytes, hash);
        if (next == end || next->offset != cutter->offset ||
            memcmp(hash, next->chunk.hash, sizeof(hash)) != 0)
            break;
    }
    close_fd(&cutter->fd);
    free(cutter);
    return result == 0 && next == end;
}

int scratch_write(const struct scratch_file *file, struct pack_reader *reader, int fd, struct reason *why)
{
    char *buffer = checked(malloc(CHUNK_BYTES_MAX));
    int error = 0;
    for (const struct scratch_chunk *next = file->chunks;
         next < file->chunks + file->record->chunk_count && error == 0; next++) {
        if ((error = pack_reader_get(reader, &next->chunk, buffer, why)) < 0 || fd < 0)
            continue;
        error = lseek(fd, (off_t)next->offset, SEEK_SET) < 0 ? -errno
                                                             : write_fully(fd, buffer, next->chunk.bytes);
        if (error < 0)
            fail(why, error, "%s", errno_text(error));
    }
    free(buffer);
    return error;
}
