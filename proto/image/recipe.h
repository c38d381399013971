/* How the store holds an image. Its **recipe** is the image with CHUNK records in place of DATA. A **chunk**
 * is the pages that one window of a region has, and lies in a **pack**, which any later generation may use.
 *
 *     a node's recipes:  recipes_header, a length for each rank, then the ranks
 *     a rank:            tree_header, its tree_members, then their recipes. In version 1, one recipe alone
 *     a pack:            pack_header, then chunks, in stripes. In version 1, with nothing between them
 */
#pragma once

#include "proto/image/prologue.h"

#define RECIPES_MAGIC 0x6570696365726c62ULL /* "blrecipe" */
#define PACK_MAGIC 0x6b636170796c62ULL      /* "blypack" */
#define RECIPES_VERSION 2
#define RECIPES_VERSION_OLDEST 1
#define PACK_VERSION 2
#define PACK_VERSION_OLDEST 1

/* A pack is cut into stripes, of which the last is shorter, and a stripe into rows. Its last row's worth of
 * bytes is parity: the bytes of each column add up to 0 by XOR. A stripe of less than two rows has rows of
 * half its length. No chunk lies in two stripes. A row is as long as two chunks, so damage across their
 * border can be mended too. */
#define PACK_STRIPE_BYTES (32 * MIB)
#define PACK_ROW_BYTES (512 * KIB)

/* A CHUNK record's `address` is its window's, and its `length` has a bit for each page that it holds. */
#define CHUNK_PAGES 64
#define CHUNK_BYTES_MAX (CHUNK_PAGES * PAGE_BYTES)

struct recipes_header {
    uint64_t magic;
    uint32_t version;
    uint32_t first_rank, end_rank;
    uint32_t reserved;
};

enum tree_header_flag {
    TREE_SHARES = 1,       /* something with another rank */
    TREE_OF_RELEASE_2 = 2, /* its library knows nothing of ids, helpers or sharing */
};

/* Ids are those that the rank has seen: see proto/process/ids.h. */
struct tree_header {
    uint32_t count, flags;
    int32_t ckptd, group, session; /* the job's */
    uint32_t reserved;
};

enum member_kind {
    MEMBER_ATTACHED,
    MEMBER_HELPER,
    MEMBER_ZOMBIE,  /* which has no recipe */
    MEMBER_SPAWNED, /* which is attached too, under a number of its own */
};

#define NO_PARENT UINT32_MAX

/* One of a rank's processes. The first is the one that ckptd started, and a parent comes before its children.
 */
struct tree_member {
    uint32_t kind;
    uint32_t parent; /* an index; NO_PARENT for the first, and for orphans */
    int32_t pid, group, session;
    union {
        int32_t wait_status; /* a zombie's */
        uint32_t number;     /* a spawned one's */
    };
    uint64_t recipe_bytes;
};

struct pack_header {
    uint64_t magic, version;
};

/* The generation that wrote it, and the first rank of the node. */
struct pack_id {
    uint32_t generation, first_rank;
};

/* A CHUNK record's payload. */
struct chunk {
    uint64_t hash[2]; /* XXH3-128 of the pages */
    struct pack_id pack;
    uint64_t offset;
    uint32_t bytes;
    uint32_t stored_bytes; /* fewer only if it is a zstd frame */
};

/* It points into memory that is someone else's. */
struct recipe {
    struct prologue prologue;
    const unsigned char *records; /* REGION and CHUNK; END is left out */
    uint64_t record_bytes;
    uint32_t rank;
};

struct recipe_entry {
    struct image_record record;
    const unsigned char *payload;
    struct chunk chunk; /* for CHUNK */
};

/* Validates all of it. */
int recipe_parse(unsigned char *bytes, uint64_t length, struct recipe *recipe, struct reason *why);
/* `*cursor` starts at 0. Returns false at the end. */
bool recipe_next(const struct recipe *recipe, uint64_t *cursor, struct recipe_entry *entry);
