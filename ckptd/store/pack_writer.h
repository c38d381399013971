/* A node's pack of one generation, which its ranks' threads fill together. It takes only chunks that neither
 * it nor the base generation has. */
#pragma once

#include "ckptd/store/appender.h"
#include "ckptd/store/chunk_index.h"
#include "ckptd/store/recipes.h"
#include "ckptd/store/scratch.h"

#include <pthread.h>
#include <zstd.h>

/* With its own, the most that a node's images lie in. */
#define OLD_PACKS_MAX 15

struct pack_use {
    struct pack_id id;
    uint64_t bytes;         /* of the file */
    uint64_t offered_bytes; /* that this node's ranks had in it */
    uint64_t used_bytes;    /* that they still have */
};

struct pack_writer {
    pthread_mutex_t lock;
    struct chunk_index index;
    struct pack_use packs[1 + OLD_PACKS_MAX]; /* the first is its own */
    size_t pack_count;
    struct appender file;
    unsigned char *sums; /* of the columns of its last stripe */
    char path[PATH_MAX];
};

/* Whatever it returns, pack_writer_close() must follow. */
int pack_writer_open(struct pack_writer *writer, const char *directory, struct pack_id id,
                     struct reason *why);
/* Lets it use the chunks of these images and scratch files. A pack that is in neither directory, or that
 * their generation used less than half of, is left out: its chunks are written again, so that it can go. */
void pack_writer_build_on(struct pack_writer *writer, const struct recipes *base,
                          const struct scratch_sets *scratch, const char *const directories[2]);

/* A thread's own. */
struct compressor {
    ZSTD_CCtx *context;
    unsigned char output[CHUNK_BYTES_MAX];
};

/* Hashes the pages, and writes them unless it has them. After a failure, the pack is of no use. */
int pack_writer_add(struct pack_writer *writer, struct compressor *compressor, const void *pages,
                    uint32_t bytes, uint64_t hash[2], struct reason *why);
bool pack_writer_has(struct pack_writer *writer, const uint64_t hash[2]);
/* For a chunk that it has, and that a recipe is to name. */
struct chunk pack_writer_use(struct pack_writer *writer, const uint64_t hash[2]);
/* Adds and uses. */
int pack_writer_put(struct pack_writer *writer, struct compressor *compressor, const void *pages,
                    uint32_t bytes, struct chunk *chunk, struct reason *why);

/* Makes the pack durable, and describes each that is needed. Returns their number. */
int pack_writer_seal(struct pack_writer *writer, struct manifest_part parts[1 + OLD_PACKS_MAX],
                     struct reason *why);
void pack_writer_close(struct pack_writer *writer);
