/* Reading chunks back. One for each thread. */
#pragma once

#include "ckptd/store/pack_writer.h"
#include "ckptd/store/read_ahead.h"

struct pack_reader {
    const char *directory;
    ZSTD_DCtx *context;
    struct open_pack {
        struct pack_id id;
        int fd, direct_fd; /* the second is -1 where the file system has no O_DIRECT */
    } packs[1 + OLD_PACKS_MAX];
    bool is_fallback;
    struct pack_reader *fallback; /* or NULL, until it is needed */
    size_t opened;                /* ever */
    struct read_ahead ahead;
    bool has_mended; /* the last chunk, from its pack's parity. `stored` then has what the pack should. */
    unsigned char stored[CHUNK_BYTES_MAX];
};

/* From now on, all look there first for a pack, and in their own directory for a chunk that fails there. */
void pack_readers_prefer(const char *directory);

/* Returns NULL for lack of memory. */
struct pack_reader *pack_reader_new(const char *directory);
void pack_reader_free(struct pack_reader *reader);

/* Has the kernel begin to read it. Up to READS_AHEAD may be expected, and are got in that order. */
void pack_reader_expect(struct pack_reader *reader, const struct chunk *chunk);
/* Gives its pages, which have passed their checksum. */
int pack_reader_get(struct pack_reader *reader, const struct chunk *chunk, void *pages, struct reason *why);
