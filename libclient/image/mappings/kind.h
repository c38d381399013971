/* What each kind of mapping does to be saved and restored. A kind is a table, and a line in the list in
 * mappings.c. As in draft.h, nothing here may call malloc. */
#pragma once

#include "libclient/image/draft.h"
#include "proto/base/maps.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct mapping {
    struct maps_line line;
    uint64_t private_kib; /* resident or swapped, and not a file's own pages */
    const char *flags;    /* VmFlags: two letters each, between spaces */
    struct stat file;     /* of a private one, if its name leads to it; or else zeros */
};

/* Makes it the next in the process's list, but for its flags and its private pages. It starts as zeros. */
void mapping_move_on(struct mapping *mapping, const struct maps_line *next);

/* One that the restorer does not load. A kind's own state begins with it. */
struct kept_mapping {
    struct kept_mapping *next;
    const struct mapping_kind *kind;
};

#define MAPPING_IS_OTHER 1

struct mapping_kind {
    /* Returns 0, MAPPING_IS_OTHER, or an error with the draft's reason. It sets `*kept` if it is to be
     * restored. */
    int (*save)(struct draft *draft, const struct mapping *mapping, struct kept_mapping **kept);
    int (*restore)(const struct kept_mapping *kept, struct reason *why);
};

extern const struct mapping_kind guards_kind, private_kind, service_cache_kind, segment_kind, aio_kind,
    shared_named_kind, shared_unnamed_kind;

static inline bool has_flag(const struct mapping *mapping, const char *flag)
{
    return strstr(mapping->flags, flag);
}

static inline uint32_t protection_of(const struct maps_line *line)
{
    return (line->readable ? PROT_READ : 0) | (line->writable ? PROT_WRITE : 0) |
           (line->executable ? PROT_EXEC : 0);
}

/* Devices differ between maps and stat on some file systems, so only the inode is compared. */
static inline bool find_file(const struct maps_line *line, struct stat *status)
{
    return line->name[0] == '/' && stat(line->name, status) == 0 && status->st_ino == line->inode;
}
