/* An image in the making. The service thread drafts it while every other thread is parked, so nothing here
 * may call malloc or take a lock of libc's. */
#pragma once

#include "proto/base/text.h"
#include "proto/image/image.h"

#include <sys/stat.h>

/* Private memory, which the restorer loads. */
struct region {
    struct region *next;
    uint64_t start, end;
    uint32_t flags; /* image_region_flag */
    bool anonymous; /* so pages that were never touched are zero */
    bool has_data;
    const char *path; /* of the file that a restart may map again, or NULL */
    struct image_backing backing;
    uint64_t source; /* for a graft, which is data for the region before it; else 0 */
    bool owns_source;
    uint32_t range; /* the tracked range that has its data, plus one; or 0 */
};

struct draft {
    struct reason *why;
    bool is_paused;   /* nothing on this node runs until the image is stored */
    bool is_attached; /* or else it is a helper, whose copy of the core holds nothing */
    bool is_spawned;  /* so that, like a helper, it may end at any time while the job goes on */
    struct region *regions;
    struct region **last_region;
    unsigned char *prologue;
    size_t prologue_bytes;
    unsigned char *scratch;
    size_t scratch_used;
    struct tracked_range *ranges; /* NULL unless ckptd tracks this process */
    uint32_t range_count, tracking_id;
};

int draft_open(struct draft *draft, struct reason *why);
/* Frees the scratch memory. A restored process has none. */
void draft_close(struct draft *draft);
bool draft_owns_mapping(const struct draft *draft, uint64_t start);

/* These return zeroed memory, or NULL with the reason set. */

/* Memory that the snapshot's writer sees and the image leaves out. */
void *draft_scratch(struct draft *draft, size_t size);
/* Memory that is in the image, for the restored process to read. Not before the mappings have been listed. */
void *draft_keep(struct draft *draft, size_t size);
char *draft_keep_text(struct draft *draft, const char *text);
/* For a paused draft: kept memory that gets its contents in the image alone, from draft_graft(), and so takes
 * no room. Its grafts must come before anything else is added. All are whole pages. */
void *draft_keep_for_grafts(struct draft *draft, size_t size);
int draft_graft(struct draft *draft, void *target, const void *source, size_t size);
/* Grafts a tracked range, which any draft may. */
int draft_graft_range(struct draft *draft, void *target, uint32_t range);
/* Maps a part of a file for as long as the draft is open, and grafts that. */
int draft_graft_file(struct draft *draft, void *target, int fd, off_t offset, size_t size);
/* Frees all kept memory, in either process. */
void draft_free_kept(void);

/* Reads a file of /proc into scratch memory, as a string. */
char *draft_read(struct draft *draft, const char *path);

struct region *draft_add_region(struct draft *draft, uint64_t start, uint64_t end, uint32_t flags);

/* Adds a prologue record, and returns the room for its payload. */
void *draft_add_record(struct draft *draft, struct image_record record);
/* Notes a file that the process needs, for ckptd to sync and check. */
int draft_add_file(struct draft *draft, const char *path, const struct stat *status, uint32_t flags);
