/* Shared mappings. A fork would not freeze them, so their contents are copied now. */
#include "libclient/image/mappings/kind.h"
#include "libclient/image/services.h"
#include "libclient/image/sharing.h"
#include "libclient/image/unnamed.h"
#include "proto/files/file_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct shared_mapping {
    struct kept_mapping kept;
    uint64_t start, length, offset;
    int protection;
    bool may_write;
    const char *path; /* or else: */
    struct unnamed *file;
    unsigned char *contents; /* NULL if the file has them, or another process */
    uint64_t content_bytes;
};

/* Through /proc/self/mem, which reads past any protection, and stops at the file's end instead of faulting.
 */
static int copy_contents(struct draft *draft, struct shared_mapping *shared, const char *name)
{
    if (!(shared->contents = draft_keep(draft, shared->length)))
        return -ENOMEM;
    int fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(draft->why, "cannot read its mapping of %s", name);
    ssize_t got = 1;
    for (uint64_t *done = &shared->content_bytes; *done < shared->length && got > 0;
         *done += got > 0 ? (uint64_t)got : 0)
        got = pread(fd, shared->contents + *done, shared->length - *done, (off_t)(shared->start + *done));
    close(fd);
    return got < 0 && errno != EIO ? fail_errno(draft->why, "cannot read its mapping of %s", name) : 0;
}

/* While the node is paused, the snapshot reads it where it is. */
static int keep_contents(struct draft *draft, struct shared_mapping *shared, const struct mapping *mapping,
                         uint64_t file_size)
{
    if (!draft->is_paused || !mapping->line.readable || has_flag(mapping, " dc"))
        return copy_contents(draft, shared, mapping->line.name);
    shared->content_bytes =
        min_u64(shared->length, round_up(file_size - min_u64(shared->offset, file_size), PAGE_BYTES));
    if (!(shared->contents = draft_keep_for_grafts(draft, shared->length)))
        return -ENOMEM;
    return draft_graft(draft, shared->contents, (const void *)shared->start, shared->content_bytes);
}

static struct shared_mapping *keep(struct draft *draft, const struct mapping *mapping,
                                   struct kept_mapping **kept)
{
    const struct maps_line *line = &mapping->line;
    struct shared_mapping *shared = draft_keep(draft, sizeof(*shared));
    if (shared)
        *shared = (struct shared_mapping){.start = line->start,
                                          line->end - line->start,
                                          line->offset,
                                          (int)protection_of(line),
                                          has_flag(mapping, " mw")};
    *kept = (struct kept_mapping *)shared;
    return shared;
}

static int save_cache(struct draft *draft, const struct mapping *mapping, struct kept_mapping **kept)
{
    if (mapping->line.writable || !services_own_cache(mapping->line.name))
        return MAPPING_IS_OTHER;
    struct shared_mapping *shared = keep(draft, mapping, kept);
    int error = shared ? copy_contents(draft, shared, mapping->line.name) : -ENOMEM;
    if (error == 0)
        services_mark_stale(shared->contents);
    return error;
}

/* sem_open() maps a file under one name, and leaves it under another. */
static bool find_name(const struct maps_line *line, char name[PATH_MAX], struct stat *status)
{
    copy_text(name, PATH_MAX, line->name);
    if (find_file(line, status) && !is_removed_on_nfs(name))
        return S_ISREG(status->st_mode);
    *status = (struct stat){.st_dev = makedev(line->major, line->minor),
                            .st_ino = line->inode,
                            .st_nlink = 1,
                            .st_mode = S_IFREG};
    return name[0] == '/' && strchr(name + 1, '/') && !starts_with(name, "/dev/zero") &&
           find_other_name(name, status) && stat(name, status) == 0;
}

static int save_named(struct draft *draft, const struct mapping *mapping, struct kept_mapping **kept)
{
    char name[PATH_MAX];
    struct stat status;
    if (!find_name(&mapping->line, name, &status))
        return MAPPING_IS_OTHER;
    struct shared_mapping *shared = keep(draft, mapping, kept);
    if (!shared || !(shared->path = draft_keep_text(draft, name)) ||
        draft_add_file(draft, name, &status, shared->may_write ? FILE_WRITTEN | FILE_MAPPED : 0) < 0)
        return -ENOMEM;
    int is_first = sharing_claim_memory(draft, &status, shared->offset, shared->length, shared->may_write,
                                        &(uint64_t){0});
    return is_first > 0 && shared->may_write ? keep_contents(draft, shared, mapping, (uint64_t)status.st_size)
           : is_first < 0                    ? is_first
                                             : 0;
}

static int save_unnamed(struct draft *draft, const struct mapping *mapping, struct kept_mapping **kept)
{
    const struct maps_line *line = &mapping->line;
    if (!(ends_with(line->name, " (deleted)") || is_removed_on_nfs(line->name) ||
          starts_with(line->name, "[anon_shmem:")) ||
        starts_with(line->name, "/SYSV") || starts_with(line->name, "/["))
        return MAPPING_IS_OTHER;
    struct shared_mapping *shared = keep(draft, mapping, kept);
    struct stat status = {.st_dev = makedev(line->major, line->minor),
                          .st_ino = line->inode,
                          .st_size = (off_t)(line->offset + line->end - line->start)};
    if (!shared || !(shared->file = unnamed_save(draft, &status, line->name, shared->may_write, -1)))
        return -ENOMEM;
    int is_first = sharing_claim_memory(draft, &status, shared->offset, shared->length, shared->may_write,
                                        &shared->file->id);
    return is_first > 0 && !shared->file->is_whole
               ? keep_contents(draft, shared, mapping, (uint64_t)status.st_size)
           : is_first < 0 ? is_first
                          : 0;
}

/* It comes back as private memory. */
static int restore_cache(const struct kept_mapping *kept, struct reason *why)
{
    const struct shared_mapping *shared = (const void *)kept;
    void *memory = mmap((void *)shared->start, shared->length, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (memory == MAP_FAILED)
        return fail_errno(why, "cannot map a name service's cache");
    memcpy(memory, shared->contents, shared->content_bytes);
    return 0;
}

static int restore_shared(const struct kept_mapping *kept, struct reason *why)
{
    const struct shared_mapping *shared = (const void *)kept;
    const char *name = shared->path ? shared->path : shared->file->name;
    int access = shared->may_write || shared->contents ? O_RDWR : O_RDONLY;
    int fd = shared->path ? open_again_by_path(shared->path, access | O_CLOEXEC)
                          : reopen_fd(shared->file->fd, access);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(why, "cannot open %s", name);
    int protection = shared->contents ? PROT_READ | PROT_WRITE : shared->protection;
    unsigned char *memory = mmap((void *)shared->start, shared->length, protection,
                                 MAP_SHARED | MAP_FIXED_NOREPLACE, fd, (off_t)shared->offset);
    close(fd);
    if (memory == MAP_FAILED)
        return fail_errno(why, "cannot map %s", name);
    if (!shared->contents)
        return 0;
    if (shared->path && shared->content_bytes > 0 &&
        shared->offset + shared->content_bytes > round_up((uint64_t)status.st_size, PAGE_BYTES))
        return fail(why, -EIO, "%s is shorter than the part of it that was mapped", name);
    /* Only what differs is written, which keeps holes as holes. */
    for (uint64_t at = 0; at < shared->content_bytes && !(shared->path && is_moving); at += PAGE_BYTES)
        if (shared->path ? memcmp(memory + at, shared->contents + at, PAGE_BYTES) != 0
                         : !page_is_zero(shared->contents + at))
            memcpy(memory + at, shared->contents + at, PAGE_BYTES);
    return mprotect(memory, shared->length, shared->protection) < 0
               ? fail_errno(why, "cannot protect %s", name)
               : 0;
}

const struct mapping_kind service_cache_kind = {save_cache, restore_cache};
const struct mapping_kind shared_named_kind = {save_named, restore_shared};
const struct mapping_kind shared_unnamed_kind = {save_unnamed, restore_shared};
