#include "libclient/image/unnamed.h"

#include "libclient/image/sharing.h"
#include "libclient/image/tracking.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"
#include "proto/files/file_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FILL_STEP (4 * MIB)
#define OPEN_TRIES 100

static struct unnamed *files;

void unnamed_forget_all(void)
{
    files = NULL;
}

int open_again_by_path(const char *path, int flags)
{
    struct stat status;
    int fd = open(path, flags);
    /* Another rank may be doing the same. */
    for (int tries = 0; fd < 0 && errno == EACCES && tries < OPEN_TRIES && stat(path, &status) == 0;
         tries++) {
        if ((status.st_mode & (S_IRUSR | S_IWUSR)) != (S_IRUSR | S_IWUSR) &&
            chmod(path, (status.st_mode & ALLPERMS) | S_IRUSR | S_IWUSR) == 0) {
            fd = open(path, flags);
            chmod(path, status.st_mode & ALLPERMS);
        } else {
            fd = open(path, flags);
        }
    }
    return fd;
}

int reopen_fd(int fd, int flags)
{
    char path[DESCRIPTOR_PATH_MAX];
    descriptor_path(fd, path);
    return open_again_by_path(path, flags | O_CLOEXEC);
}

/* Holes stay untouched in the copy, so they cost neither memory nor room in the image. */
static int copy_contents(struct draft *draft, struct unnamed *file, int original)
{
    off_t size = file->status.st_size;
    uint32_t range = tracking_take_file(draft, original, &file->status);
    file->contents = (draft->is_paused || range != 0 ? draft_keep_for_grafts : draft_keep)(
        draft, round_up((uint64_t)size, PAGE_BYTES));
    if (!file->contents)
        return -ENOMEM;
    if (range != 0)
        return draft_graft_range(draft, file->contents, range);
    int fd = reopen_fd(original, O_RDONLY);
    if (fd < 0)
        return fail_errno(draft->why, "cannot read %s", file->name);
    ssize_t copied = 0;
    for (off_t start = 0, end; copied >= 0 && (start = lseek(fd, start, SEEK_DATA)) >= 0 && start < size;
         start = end) {
        end = (off_t)min_u64((uint64_t)lseek(fd, start, SEEK_HOLE), (uint64_t)size);
        lseek(fd, start, SEEK_SET);
        off_t page = start - start % (off_t)PAGE_BYTES;
        copied = draft->is_paused ? draft_graft_file(draft, file->contents + page, fd, page,
                                                     round_up((uint64_t)(end - page), PAGE_BYTES))
                                  : read_fully(fd, file->contents + start, (size_t)(end - start));
    }
    close(fd);
    return copied < 0
               ? fail(draft->why, (int)copied, "cannot read %s: %s", file->name, errno_text((int)copied))
               : 0;
}

struct unnamed *unnamed_save(struct draft *draft, const struct stat *status, const char *name, bool writable,
                             int fd)
{
    struct unnamed *file = files;
    while (file && (file->status.st_dev != status->st_dev || file->status.st_ino != status->st_ino))
        file = file->next;
    if (!file) {
        if (!(file = draft_keep(draft, sizeof(*file))))
            return NULL;
        *file = (struct unnamed){.next = files, .status = *status, .name = draft_keep_text(draft, name)};
        files = file;
        if (!file->name)
            return NULL;
    }
    if (fd >= 0 && (!file->is_whole || (writable && !file->announced))) {
        int is_first = sharing_claim_memory(draft, status, 0, UINT64_MAX, writable, &file->id);
        if (is_first < 0 || (is_first && !file->is_whole && copy_contents(draft, file, fd) < 0))
            return NULL;
        file->is_whole = true;
        file->seals = fcntl(fd, F_GET_SEALS);
    }
    if (!file->is_whole && status->st_size > file->status.st_size)
        file->status.st_size = status->st_size;
    uint32_t flags = FILE_UNNAMED | (status->st_nlink > 0 && !is_removed_on_nfs(name) ? FILE_LINKED : 0);
    if (writable && !file->announced && draft_add_file(draft, name, status, flags) < 0)
        return NULL;
    file->announced |= writable;
    return file;
}

static int fill(const struct unnamed *file)
{
    uint64_t size = (uint64_t)file->status.st_size;
    for (uint64_t start = 0, end; file->contents && start < size; start = max_u64(end, start + PAGE_BYTES)) {
        for (end = start; end < min_u64(size, start + FILL_STEP) && !page_is_zero(file->contents + end);)
            end += PAGE_BYTES;
        /* Not at the descriptor's offset, which other processes have too. */
        for (uint64_t at = start; at < min_u64(end, size);) {
            ssize_t written = pwrite(file->fd, file->contents + at, min_u64(end, size) - at, (off_t)at);
            if (written < 0)
                return -errno;
            at += (uint64_t)written;
        }
        madvise(file->contents + start, end - start, MADV_DONTNEED); /* or a restart would need it twice */
    }
    return 0;
}

int unnamed_restore_all(int lowest_fd, struct reason *why)
{
    for (struct unnamed *file = files; file; file = file->next) {
        /* Without what the kernel adds to a memfd's name, or it would grow at each restart. */
        char name[200];
        copy_text(name, sizeof(name),
                  file->name + (starts_with(file->name, "/memfd:") ? strlen("/memfd:") : 0));
        if (ends_with(name, " (deleted)"))
            name[strlen(name) - strlen(" (deleted)")] = '\0';
        struct tree_message offer = {.flags = file->is_whole ? TREE_IS_EXACT : 0,
                                     .id = file->id,
                                     .length = (uint64_t)file->status.st_size,
                                     .fd_count = 1,
                                     .fds = {memfd_create(name, MFD_ALLOW_SEALING)}};
        file->fd = offer.fds[0] < 0 || sharing_offer(&offer, lowest_fd) < 0 ? -1 : offer.fds[0];
        int error = file->fd < 0 ? -errno : fill(file);
        if (error < 0)
            return fail(why, error, "cannot bring %s back: %s", file->name, errno_text(error));
    }
    return 0;
}

void unnamed_finish_all(void)
{
    for (struct unnamed *file = files; file; file = file->next) {
        if (file->seals > 0)
            fcntl(file->fd, F_ADD_SEALS, file->seals);
        close(file->fd);
    }
}
