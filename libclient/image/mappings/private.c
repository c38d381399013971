/* Private mappings become the image's regions, which the restorer loads. */
#include "libclient/image/ids/proc_paths.h"
#include "libclient/image/mappings/kind.h"
#include "libclient/image/mappings/mappings.h"
#include "libclient/image/tracking.h"
#include "libclient/image/x86_64/marked_call.h"
#include "proto/base/clock.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

static int save(struct draft *draft, const struct mapping *mapping, struct kept_mapping **kept)
{
    (void)kept;
    const struct maps_line *line = &mapping->line;
    if (line->shared)
        return MAPPING_IS_OTHER;
    uint32_t flags = protection_of(line) | (has_flag(mapping, " gd") ? REGION_GROWS_DOWN : 0) |
                     (has_flag(mapping, " hg") ? REGION_HUGE_PAGES : 0) |
                     (has_flag(mapping, " dc") ? REGION_DONT_FORK : 0) |
                     (has_flag(mapping, " wf") ? REGION_WIPE_ON_FORK : 0) |
                     (has_flag(mapping, " nr") ? REGION_NO_RESERVE : 0);
    struct region *region = draft_add_region(draft, line->start, line->end, flags);
    if (!region)
        return -E2BIG;
    region->anonymous = line->inode == 0 || strcmp(line->name, "/dev/zero") == 0;
    region->flags |= region->anonymous ? 0 : REGION_OF_FILE;
    region->has_data = mapping->private_kib > 0 || (!region->anonymous && line->readable);
    region->range = region->has_data ? tracking_take_mapping(draft, mapping) : 0;
    const struct stat *file = &mapping->file;
    if (!region->anonymous &&
        (starts_with(line->name, "/memfd:" PROGRAM_COPY_NAME) ||
         (line->inode == program_file.status.st_ino && strcmp(line->name, program_file.path) == 0))) {
        region->flags |= REGION_OF_PROGRAM;
        if (!(region->path = draft_scratch(draft, sizeof(program_file.path))))
            return -E2BIG;
        memcpy((char *)region->path, program_file.path, sizeof(program_file.path));
        region->backing = (struct image_backing){line->offset, (uint64_t)program_file.status.st_size,
                                                 timespec_to_ns(program_file.status.st_mtim)};
    } else if (!region->anonymous && S_ISREG(file->st_mode)) {
        region->path = line->name;
        region->backing =
            (struct image_backing){line->offset, (uint64_t)file->st_size, timespec_to_ns(file->st_mtim)};
    }
    return 0;
}

/* The snapshot needs its stack guard's value, and one word of this library's. */
static bool is_of_no_use_to_snapshot(const struct region *region)
{
    uint64_t length = region->end - region->start;
    return region->range != 0 && region->anonymous && (uintptr_t)&parkings - region->start >= length &&
           (uintptr_t)__builtin_thread_pointer() + PAGE_BYTES - region->start >= length + PAGE_BYTES;
}

void mappings_open_to_fork(const struct draft *draft, bool open)
{
    for (const struct region *region = draft->regions; region; region = region->next) {
        bool is_forked = !is_of_no_use_to_snapshot(region);
        if (is_forked == !!(region->flags & REGION_DONT_FORK))
            madvise((void *)region->start, region->end - region->start,
                    open == is_forked ? MADV_DOFORK : MADV_DONTFORK);
        if (region->flags & REGION_WIPE_ON_FORK)
            madvise((void *)region->start, region->end - region->start,
                    open ? MADV_KEEPONFORK : MADV_WIPEONFORK);
    }
}

const struct mapping_kind private_kind = {.save = save};
