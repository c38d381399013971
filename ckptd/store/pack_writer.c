#include "ckptd/store/pack_writer.h"

#include "ckptd/store/needs.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/parity.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ZSTD_LEVEL 1
#define SAMPLE_BYTES (4 * KIB)
#define COUNTED ((uint64_t)1 << 63) /* in the index, on the offset of a chunk that has been used */

static int check_written(const struct pack_writer *writer, int error, struct reason *why)
{
    return error < 0 ? fail(why, error, "cannot write %s: %s", writer->path, errno_text(error)) : 0;
}

static int add_parity(struct pack_writer *writer)
{
    uint64_t length = writer->file.bytes % PACK_STRIPE_BYTES;
    size_t column = length < PACK_ROW_BYTES ? 0 : length % PACK_ROW_BYTES;
    appender_add(&writer->file, writer->sums + column, min_u64(length, PACK_ROW_BYTES) - column);
    int error = appender_add(&writer->file, writer->sums, column);
    memset(writer->sums, 0, PACK_ROW_BYTES);
    return error;
}

/* Gives where it has put them. */
static int append(struct pack_writer *writer, const void *bytes, size_t length, uint64_t *offset)
{
    static const unsigned char zeros[PAGE_BYTES];
    size_t room = PACK_STRIPE_BYTES - PACK_ROW_BYTES - writer->file.bytes % PACK_STRIPE_BYTES;
    if (length > room) {
        for (size_t at = 0; at < room; at += sizeof(zeros))
            appender_add(&writer->file, zeros, min_u64(room - at, sizeof(zeros)));
        add_parity(writer);
    }
    *offset = writer->file.bytes;
    parity_add(writer->sums, PACK_ROW_BYTES, *offset, bytes, length);
    return appender_add(&writer->file, bytes, length);
}

int pack_writer_open(struct pack_writer *writer, const char *directory, struct pack_id id, struct reason *why)
{
    static const struct pack_header header = {PACK_MAGIC, PACK_VERSION};
    *writer = (struct pack_writer){PTHREAD_MUTEX_INITIALIZER, .packs = {{id, .used_bytes = sizeof(header)}},
                                   .pack_count = 1, .file.fd = -1};
    int fd = pack_create(directory, id, writer->path, why);
    if (fd < 0)
        return fd;
    appender_open(&writer->file, fd);
    writer->sums = calloc(1, PACK_ROW_BYTES);
    return check_written(
        writer, writer->sums ? append(writer, &header, sizeof(header), &(uint64_t){0}) : -ENOMEM, why);
}

static struct pack_use *find_use(struct pack_use *packs, size_t count, struct pack_id id)
{
    for (struct pack_use *pack = packs; pack < packs + count; pack++)
        if (pack_ids_match(pack->id, id))
            return pack;
    return NULL;
}

static int compare_uses(const void *left, const void *right)
{
    const struct pack_use *a = left, *b = right;
    return (a->offered_bytes < b->offered_bytes) - (a->offered_bytes > b->offered_bytes);
}

struct offering {
    struct pack_writer *writer;
    struct pack_use *uses;
    size_t count;
};

/* What there is no memory to note is just written again. */
static int offer(const struct chunk *chunk, void *context)
{
    const struct offering *offering = context;
    struct chunk_index *index = &offering->writer->index;
    struct pack_use *use =
        chunk_index_find(index, chunk->hash) ? NULL : find_use(offering->uses, offering->count, chunk->pack);
    if (use && chunk_index_add(index, chunk))
        use->offered_bytes += chunk->stored_bytes;
    return 0;
}

void pack_writer_build_on(struct pack_writer *writer, const struct recipes *base,
                          const struct scratch_sets *scratch, const char *const directories[2])
{
    const struct manifest *manifest = base->manifest;
    struct pack_use *uses = calloc(manifest->part_count, sizeof(*uses));
    size_t count = 0;
    for (size_t i = 0; uses && i < manifest->part_count; i++)
        if (pack_id_of(manifest->parts[i].name, &uses[count].id) &&
            2 * manifest->parts[i].used_bytes + min_u64(manifest->parts[i].bytes / 2, PACK_ROW_BYTES) >=
                manifest->parts[i].bytes)
            uses[count++].bytes = manifest->parts[i].bytes;
    needs_visit(base, scratch, offer, &(struct offering){writer, uses, count});
    if (uses)
        qsort(uses, count, sizeof(*uses), compare_uses);
    for (size_t i = 0; i < count && writer->pack_count < ARRAY_LENGTH(writer->packs); i++)
        if (uses[i].offered_bytes > 0 &&
            (pack_check(directories[0], uses[i].id, uses[i].bytes, &(struct reason){""}) == 0 ||
             pack_check(directories[1], uses[i].id, uses[i].bytes, &(struct reason){""}) == 0))
            writer->packs[writer->pack_count++] = uses[i];
    free(uses);
}

/* With the lock held. */
static struct pack_use *pack_of(struct pack_writer *writer, const struct chunk *known)
{
    return known ? find_use(writer->packs, writer->pack_count, known->pack) : NULL;
}

bool pack_writer_has(struct pack_writer *writer, const uint64_t hash[2])
{
    pthread_mutex_lock(&writer->lock);
    bool has = pack_of(writer, chunk_index_find(&writer->index, hash));
    pthread_mutex_unlock(&writer->lock);
    return has;
}

struct chunk pack_writer_use(struct pack_writer *writer, const uint64_t hash[2])
{
    pthread_mutex_lock(&writer->lock);
    struct chunk *known = chunk_index_find(&writer->index, hash), chunk = *known;
    pack_of(writer, known)->used_bytes += known->offset & COUNTED ? 0 : known->stored_bytes;
    known->offset |= COUNTED;
    pthread_mutex_unlock(&writer->lock);
    chunk.offset &= ~COUNTED;
    return chunk;
}

/* Returns the frame's length, or 0 unless it saves an eighth. */
static size_t squeeze(struct compressor *compressor, const char *bytes, size_t length)
{
    size_t result = ZSTD_compressCCtx(compressor->context, compressor->output, length - length / 8, bytes,
                                      length, ZSTD_LEVEL);
    return ZSTD_isError(result) ? 0 : result;
}

int pack_writer_add(struct pack_writer *writer, struct compressor *compressor, const void *pages,
                    uint32_t bytes, uint64_t hash[2], struct reason *why)
{
    chunk_hash(pages, bytes, hash);
    if (pack_writer_has(writer, hash))
        return 0;
    bool may_pay =
        bytes <= 4 * SAMPLE_BYTES || squeeze(compressor, (const char *)pages + bytes / 2, SAMPLE_BYTES) > 0;
    size_t squeezed = may_pay ? squeeze(compressor, pages, bytes) : 0;
    struct chunk chunk = {
        {hash[0], hash[1]}, writer->packs[0].id, 0, bytes, squeezed > 0 ? (uint32_t)squeezed : bytes};

    int error = 0;
    pthread_mutex_lock(&writer->lock);
    /* Another rank may have had the same meanwhile. */
    if (!pack_of(writer, chunk_index_find(&writer->index, hash)) &&
        (error = append(writer, squeezed > 0 ? compressor->output : pages, chunk.stored_bytes,
                        &chunk.offset)) == 0 &&
        !chunk_index_add(&writer->index, &chunk))
        error = -ENOMEM;
    pthread_mutex_unlock(&writer->lock);
    return check_written(writer, error, why);
}

int pack_writer_put(struct pack_writer *writer, struct compressor *compressor, const void *pages,
                    uint32_t bytes, struct chunk *chunk, struct reason *why)
{
    uint64_t hash[2];
    int error = pack_writer_add(writer, compressor, pages, bytes, hash, why);
    *chunk = error < 0 ? (struct chunk){0} : pack_writer_use(writer, hash);
    return error;
}

int pack_writer_seal(struct pack_writer *writer, struct manifest_part parts[1 + OLD_PACKS_MAX],
                     struct reason *why)
{
    add_parity(writer);
    int error = check_written(writer, appender_seal(&writer->file), why);
    if (error < 0)
        return error;
    writer->packs[0].bytes = writer->file.bytes;
    int count = 0;
    for (const struct pack_use *pack = writer->packs; pack < writer->packs + writer->pack_count; pack++) {
        if (pack->used_bytes > 0) {
            parts[count] = (struct manifest_part){.bytes = pack->bytes, .used_bytes = pack->used_bytes};
            pack_name(parts[count++].name, pack->id);
        }
    }
    return count;
}

void pack_writer_close(struct pack_writer *writer)
{
    appender_close(&writer->file);
    free(writer->sums);
    chunk_index_free(&writer->index);
}
