/* libbelay-io: collective reads and writes of one file, in two phases. Members that each own scattered pieces
 * hand them to a few aggregators, which read and write whole stripes.
 *
 * Errors, requests and threads are as in belay.h. All members make a file's collective calls in the same
 * order, and get the same error from each.
 */
#ifndef BELAY_IO_H
#define BELAY_IO_H

#include <belay/coll.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Shapes ------------------------------------------------------------------------------------------------ */

/* Picks bytes out of a file or of memory, in an order. It repeats for ever, each `extent` bytes. NULL stands
 * for every byte. Shapes need no job, and one must last as long as a view or a request uses it. */
struct belay_shape;

/* `length` bytes in every `stride`. */
int belay_shape_strided(uint64_t length, int64_t stride, struct belay_shape **shape);

struct belay_dimension {
    uint64_t size;         /* of the whole array, in elements */
    uint64_t start, count; /* of the part */
};

/* A block of an array whose last dimension varies fastest. The extent is the whole array. */
int belay_shape_subarray(const struct belay_dimension *dimensions, unsigned count, uint64_t element_size,
                         struct belay_shape **shape);

struct belay_piece {
    int64_t offset;
    uint64_t length;
};

int belay_shape_list(const struct belay_piece *pieces, size_t count, int64_t extent,
                     struct belay_shape **shape);

/* The general form: `count` repeats, from `offset` on and `stride` apart. Each is `length` bytes, or if
 * `nested` is not 0 it is the next `nested` runs of the array, whose offsets count from the repeat. */
struct belay_run {
    int64_t offset, stride;
    uint64_t count, length;
    size_t nested;
};

#define BELAY_SHAPE_DEPTH_MAX 32

int belay_shape_runs(const struct belay_run *runs, size_t count, int64_t extent, struct belay_shape **shape);

void belay_shape_free(struct belay_shape *shape);

/* Files ------------------------------------------------------------------------------------------------- */

struct belay_file;

enum belay_file_flag {
    /* Lock each range around its read or write, which keeps NFS clients' caches true. On NFS it is implied.
     */
    BELAY_FILE_LOCKS = 1,
};

/* 0 asks for the default. The first member's hints hold for all, and are cut to what is possible. */
struct belay_file_hints {
    uint64_t stripe_size;
    uint64_t buffer_size; /* of each aggregator */
    uint32_t aggregators; /* in all the groups together */
    uint32_t groups;      /* runs of members, which shuffle only among themselves */
    uint64_t flags;       /* belay_file_flag */
};

/* A collective on the group, which waits. `flags` and `mode` are those of open(2), but for O_APPEND and
 * O_DIRECT, which are refused. `hints` may be NULL. */
int belay_file_open(struct belay_group *group, const char *path, int flags, unsigned mode,
                    const struct belay_file_hints *hints, struct belay_file **file);

/* For a runtime that has opened the file itself. It waits for nobody. The descriptor and the group stay the
 * caller's to close, after the file; until then the group must serve nothing else. `name` is for messages. */
int belay_file_adopt(struct belay_group *group, int fd, const char *name,
                     const struct belay_file_hints *hints, struct belay_file **file);

/* A collective, which waits, unless the file was adopted. The file is gone afterwards, except for -EBUSY: it
 * has a request under way. */
int belay_file_close(struct belay_file *file);

/* A collective, which waits until every member's fdatasync(2) is over. -EBUSY as above. */
int belay_file_sync(struct belay_file *file);

/* Sets which bytes this member's later accesses see: the shape, laid down from `displacement` on. */
void belay_file_set_view(struct belay_file *file, int64_t displacement, const struct belay_shape *shape);

struct belay_file_access {
    uint64_t position; /* in the view's bytes */
    size_t length;     /* may be 0 */
    void *memory;
    const struct belay_shape *memory_shape;
};

/* Bytes of the file that no member writes keep their contents; one that several write gets one's value.
 * A read ends at the end of the file, and leaves the rest of its memory alone. `count`, which may be NULL,
 * gets this member's bytes, or 0 after an error. */
int belay_file_write_all(struct belay_file *file, const struct belay_file_access *access, size_t *count);
int belay_file_read_all(struct belay_file *file, const struct belay_file_access *access, size_t *count);

/* These return 0, or an error if the library is of no more use. `flags` is 0 or BELAY_WILL_WAIT; with 0 the
 * access goes on while the caller computes. A file's accesses are carried out in order. The request's status
 * has the count in `length`, and for an error the rank that met it in `peer`. */
int belay_file_start_write_all(struct belay_file *file, const struct belay_file_access *access,
                               unsigned flags, struct belay_request *request);
int belay_file_start_read_all(struct belay_file *file, const struct belay_file_access *access, unsigned flags,
                              struct belay_request *request);

/* This member's bytes so far, by their path. */
struct belay_file_counts {
    uint64_t copied;     /* to or from an aggregator's buffer on this node, with one copy */
    uint64_t sent;       /* to or from an aggregator, in messages */
    uint64_t direct;     /* to or from the file, with no shuffle */
    uint64_t aggregated; /* to or from the file, as an aggregator */
};

int belay_file_counts(const struct belay_file *file, struct belay_file_counts *counts);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
