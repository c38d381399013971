#include "libclient/image/draft.h"

#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/process/tracking.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

/* Address space only. Shared, so that the kernel never merges it with a neighbour that must be saved. */
#define SCRATCH_BYTES (128 * MIB) /* the smaps of 65,530 mappings, the kernel's default limit, take half */
#define PROLOGUE_BYTES (128 * MIB)
#define KEPT_BLOCK_BYTES (256 * KIB)

struct kept_block {
    struct kept_block *next;
    size_t size;
    size_t used;
};

static struct kept_block *kept;

int draft_open(struct draft *draft, struct reason *why)
{
    *draft = (struct draft){.why = why, .last_region = &draft->regions};
    draft->scratch = mmap(NULL, SCRATCH_BYTES + PROLOGUE_BYTES, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (draft->scratch == MAP_FAILED)
        return fail_errno(why, "cannot map memory for its image");
    draft->prologue = draft->scratch + SCRATCH_BYTES;
    return 0;
}

void draft_close(struct draft *draft)
{
    for (const struct region *region = draft->regions; region; region = region->next)
        if (region->owns_source)
            munmap((void *)region->source, region->end - region->start);
    munmap(draft->scratch, SCRATCH_BYTES + PROLOGUE_BYTES);
}

bool draft_owns_mapping(const struct draft *draft, uint64_t start)
{
    return start == (uintptr_t)draft->scratch;
}

static void *too_much(struct draft *draft)
{
    fail(draft->why, -E2BIG, "has more mappings or open files than an image can list");
    return NULL;
}

void *draft_scratch(struct draft *draft, size_t size)
{
    size = round_up(size, 16);
    if (!range_fits(draft->scratch_used, size, SCRATCH_BYTES))
        return too_much(draft);
    draft->scratch_used += size;
    return draft->scratch + draft->scratch_used - size;
}

char *draft_read(struct draft *draft, const char *path)
{
    if (!draft_scratch(draft, 1))
        return NULL;
    draft->scratch_used -= 16;
    size_t room = SCRATCH_BYTES - draft->scratch_used;
    ssize_t length = read_text_file(path, (char *)draft->scratch + draft->scratch_used, room);
    if (length < 0) {
        fail(draft->why, (int)length, "cannot read %s: %s", path, errno_text((int)length));
        return NULL;
    }
    return draft_scratch(draft, (size_t)length + 2); /* one more than fits, if the text was cut */
}

struct region *draft_add_region(struct draft *draft, uint64_t start, uint64_t end, uint32_t flags)
{
    struct region *region = draft_scratch(draft, sizeof(*region));
    if (region) {
        *region =
            (struct region){.start = start, .end = end, .flags = flags, .anonymous = true, .has_data = true};
        *draft->last_region = region;
        draft->last_region = &region->next;
    }
    return region;
}

void *draft_keep(struct draft *draft, size_t size)
{
    /* Copies of whole pages stay aligned, so that those which are zero cost nothing. */
    size_t alignment = size >= PAGE_BYTES ? PAGE_BYTES : 16;
    if (!kept || !range_fits(round_up(kept->used, alignment), size, kept->size)) {
        size_t block_size = round_up(max_u64(PAGE_BYTES + size, KEPT_BLOCK_BYTES), PAGE_BYTES);
        struct kept_block *block = mmap(NULL, block_size, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (block == MAP_FAILED) {
            fail_errno(draft->why, "cannot map %zu bytes for a copy of its shared memory and files",
                       block_size);
            return NULL;
        }
        *block = (struct kept_block){.next = kept, .size = block_size, .used = sizeof(*block)};
        kept = block;
        if (!draft_add_region(draft, (uintptr_t)block, (uintptr_t)block + block_size,
                              REGION_READ | REGION_WRITE | REGION_NO_RESERVE))
            return NULL;
    }
    kept->used = round_up(kept->used, alignment) + size;
    return (char *)kept + kept->used - size;
}

void *draft_keep_for_grafts(struct draft *draft, size_t size)
{
    if (kept)
        kept->used = kept->size + 1; /* so that its region is the last */
    return draft_keep(draft, max_u64(size, PAGE_BYTES));
}

static struct region *add_graft(struct draft *draft, void *target, const void *source, size_t size)
{
    struct region *region = draft_add_region(draft, (uintptr_t)target, (uintptr_t)target + size, 0);
    if (region)
        region->source = (uintptr_t)source;
    return region;
}

int draft_graft(struct draft *draft, void *target, const void *source, size_t size)
{
    return add_graft(draft, target, source, size) ? 0 : -E2BIG;
}

int draft_graft_range(struct draft *draft, void *target, uint32_t range)
{
    const struct tracked_range *source = &draft->ranges[range - 1];
    struct region *region =
        add_graft(draft, target, (const void *)source->start, source->end - source->start);
    if (region)
        region->range = range;
    return region ? 0 : -E2BIG;
}

int draft_graft_file(struct draft *draft, void *target, int fd, off_t offset, size_t size)
{
    void *source = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, offset);
    if (source == MAP_FAILED)
        return -errno;
    struct region *region = add_graft(draft, target, source, size);
    if (region)
        region->owns_source = true;
    else
        munmap(source, size);
    return region ? 0 : -E2BIG;
}

char *draft_keep_text(struct draft *draft, const char *text)
{
    char *copy = draft_keep(draft, strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void draft_free_kept(void)
{
    while (kept) {
        struct kept_block *block = kept;
        kept = block->next;
        munmap(block, block->size);
    }
}

void *draft_add_record(struct draft *draft, struct image_record record)
{
    size_t size = sizeof(record) + round_up(record.payload_bytes, 8);
    if (!range_fits(draft->prologue_bytes, size, PROLOGUE_BYTES))
        return too_much(draft);
    unsigned char *at = draft->prologue + draft->prologue_bytes;
    draft->prologue_bytes += size;
    return mempcpy(at, &record, sizeof(record));
}

int draft_add_file(struct draft *draft, const char *path, const struct stat *status, uint32_t flags)
{
    /* Another node may have written it, and what this one has cached may be old. */
    struct statx fresh;
    bool is_fresh = S_ISREG(status->st_mode) && !(flags & FILE_UNNAMED) &&
                    statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_SIZE | STATX_MTIME, &fresh) == 0;
    struct image_file file = {status->st_dev,
                              status->st_ino,
                              is_fresh ? fresh.stx_mtime.tv_sec * SECOND + fresh.stx_mtime.tv_nsec
                                       : timespec_to_ns(status->st_mtim),
                              0,
                              status->st_mode,
                              (uint32_t)strlen(path) + 1};
    void *payload = draft_add_record(
        draft, (struct image_record){.type = IMAGE_FILE,
                                     .flags = flags,
                                     .length = is_fresh ? fresh.stx_size : (uint64_t)status->st_size,
                                     .payload_bytes = sizeof(file) + file.path_bytes});
    if (!payload)
        return -E2BIG;
    memcpy(mempcpy(payload, &file, sizeof(file)), path, file.path_bytes);
    return 0;
}
