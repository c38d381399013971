/* The undo logs, in DIR/undo. A record says what a change is about to destroy, and is durable before the
 * change is made. So it may tell of a call that then failed, or was never made.
 *
 * An **epoch** is the time between two attempts at a checkpoint, and each node writes one log for it:
 * START-EPOCH-RANK.log. What a restart does to files is logged too, as epoch 0 of its start. So the logs are
 * one history, a generation is a position in it, and going to any of them means undoing all that follows.
 *
 * A record is undo_record, then text (a path and a second string), then data, padded to 8 bytes together.
 */
#pragma once

#include "ckptd/files/base/file_state.h"

#define UNDO_DIRECTORY "undo"
#define DISPLACED_DIRECTORY "displaced"
#define UNDO_MAGIC 0x6f646e75 /* "undo" */
#define UNDO_VERSION 1
#define UNDO_TEXT_MAX (2 * 4096)
#define UNDO_DATA_MAX GIB

#define RESTART_EPOCH 0
#define FIRST_EPOCH 1

/* The epoch that an attempt begins. The one after it is for the new node of a move, since the old one goes on
 * if that fails. */
static inline uint32_t epoch_of_attempt(uint32_t attempt)
{
    return FIRST_EPOCH + 2 * attempt;
}

/* The job's files that are **kept** lie beside the log, in START-EPOCH-RANK.kept, or in DIR/displaced; their
 * paths are then relative to DIR. Those of another file system stay on it, in a directory with this prefix.
 */
#define KEPT_ELSEWHERE ".belay-"

enum undo_type {
    UNDO_BEGIN = 1, /* path: the job's home. data: undo_origin */
    UNDO_NAME,      /* What the path holds is about to be removed, replaced or made. second: where the file is
                       kept, or a symbolic link's target */
    UNDO_FILE,      /* The first change to a file or directory in this epoch. It gets the number `file` */
    UNDO_BLOCKS,    /* `extent` of that file: as data, as a hole, or in the kept file `second` */
    UNDO_SEEN,      /* How the job has left the file, and `added` */
    UNDO_ACTIVE,    /* The job writes a file again that had been seen quiet */
    UNDO_MOVE,      /* The directory is about to be renamed to `second` */
    UNDO_OUTCOME,   /* Of the move with this `id` */
    UNDO_BURST,     /* Records of names in this directory may be lazy from now on. data: hashes of the names
                       that it has, in order. second: where files removed from it are kept, by their names */
    UNDO_MARK,      /* Precedes each sync */
    UNDO_USE,       /* For replay: something that a rank does to a file for the first time in this epoch */
    UNDO_GAP,       /* path: what was done that cannot be undone */
    UNDO_RETURN,    /* A kept file in this state is about to get a name again */
    UNDO_END,       /* `id` is the next epoch, whose log is durable; or 0 after the last */
    UNDO_BATCHES,   /* `mark.ticket` batches are open, whose files are not in the log yet */
};

enum undo_flag {
    /* The change did not wait for it. If the node dies, the last of these can be lost: a burst's listing
     * then shows which names are new. */
    UNDO_LAZY = 1,
    UNDO_SCRATCH = 2,   /* the file is on this node alone */
    UNDO_COPIED = 4,    /* what is kept is a copy, and not another link */
    UNDO_UNKEPT = 8,    /* no blocks follow: the file is new, or checkpoints hold it whole */
    UNDO_DETACHED = 16, /* the path no longer leads to it */
    UNDO_QUIET = 32,    /* SEEN: no change is under way, and the next has an ACTIVE. MARK: none is lazy */
    UNDO_LOST = 64,     /* SEEN: the file was not found, or a change was under way */
    UNDO_OTHERS = 128,  /* SEEN: it is longer than this node has made it */
    UNDO_HOLE = 256,
    UNDO_EXCHANGES = 512,
    UNDO_HAPPENED = 1024,
    UNDO_IN_PASSING = 2048, /* NAME: of a file that is opened or written, and keeps the name */
    UNDO_MAPPED = 4096,
    UNDO_BATCHED = 8192, /* it was written after its change, as when a batch ends */
};

enum undo_use {
    USE_OPENS = 1,
    USE_READS = 2,
    USE_WRITES = 4, /* in place: the record has the range */
    USE_APPENDS = 8,
    USE_EMPTIES = 16, /* or would, if it were opened so again */
    USE_MAPS = 32,
    USE_ALTERS = 64, /* its size, mode or names */
    USE_CREATES = 128,
};

struct undo_record {
    uint64_t checksum; /* XXH3 of the rest, with the text */
    uint32_t magic;
    uint16_t type, flags;
    uint32_t rank, file;
    uint32_t text_bytes, data_bytes;
    uint64_t
        durable; /* bytes of the log that were when this was written, which tells damage from a torn end */
    struct file_state state;
    union {
        struct {
            uint64_t offset, length;
            uint64_t check; /* XXH3 of any data; or the offset in the kept file; or for USE, undo_use */
        } extent;
        struct {
            uint64_t appended, reach;
        } added;
        /* Records before `covered` that are not lazy have this ticket, which `belay run` gave out after they
         * had been read and before their changes were made. So tickets order all nodes' records. */
        struct {
            uint64_t ticket, covered;
            int64_t time_ns;
        } mark;
        uint64_t id;
    };
};

struct undo_position {
    uint32_t start, epoch;
};

struct undo_origin {
    uint32_t version;
    struct undo_position position;
    uint32_t previous_epoch; /* of this node in this start, or 0 */
    uint32_t first_rank, end_rank, job_size;
    uint32_t base; /* the generation whose files the start began with, or 0 */
    uint64_t host, boot;
};

static inline int position_compare(struct undo_position a, struct undo_position b)
{
    uint64_t left = (uint64_t)a.start << 32 | a.epoch, right = (uint64_t)b.start << 32 | b.epoch;
    return (left > right) - (left < right);
}

uint64_t undo_checksum(const struct undo_record *record, const char *text);
uint64_t undo_hash(const void *bytes, size_t length);
int undo_compare_hashes(const void *left, const void *right);
