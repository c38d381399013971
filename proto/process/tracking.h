/* Write tracking. An attached process leaves most of its memory to ckptd, which reads just what has been
 * written since it last did. The messages are those of tree.h:
 *
 *     process                       ckptd
 *       -- TRACK -->  <-- REPLY --      two userfaultfds. With an error, the snapshot saves everything.
 *       -- RANGES -->                   at a capture, or when the daemon has said CONTROL_STAND_STILL
 *                     <-- REPLY --      it may go on
 *
 * The second is for the heap, and also tells of MADV_REMOVE, which changes a page and leaves it protected.
 * Pages are protected only while every rank on the node stands still. A write that the kernel has begun, as
 * for O_DIRECT or cross-memory attach, would otherwise land unseen.
 *
 * An image holds its release's library, so all this is part of the stored format.
 */
#pragma once

#include "proto/base/macros.h"

#define TRACKED_RANGES_MAX (1 << 17)
#define EXPOSED_BYTES (256 * KIB)

enum tracked_kind {
    TRACKED_PRIVATE,
    TRACKED_CODE, /* a read-only part of a program or library, with no page of its own */
    TRACKED_HEAP, /* all of an arena */
};

struct tracked_range {
    uint64_t start, end;
    uint32_t kind;
    int32_t fd;     /* an arena's */
    uint64_t stamp; /* tells one file, or one state of a library, from another */
    /* Of an arena: the address of a bit for each EXPOSED_BYTES, which says that other processes or a NIC have
     * been told where those lie. Their writes cannot be seen. 0 if there are none, and EXPOSED_ALL. */
    uint64_t exposed;
};

#define EXPOSED_ALL 1
#define STAMP_OF_STACK 2 /* a private range that grows down */

/* Returns one that protects asynchronously, with these features besides; or -1. */
int tracking_open_userfaults(uint64_t features);
