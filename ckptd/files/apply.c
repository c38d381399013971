#include "ckptd/files/apply.h"

#include "ckptd/files/displace.h"
#include "ckptd/files/record/recorder.h"
#include "ckptd/files/summary.h"
#include "ckptd/store/pack_reader.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct applier {
    const struct applying *applying;
    struct displacer displacer;
    struct pack_reader *reader;
    struct finder finder;
    struct watch_grant grant;
    struct map mended; /* files with several names, whose bytes are back */
    struct reason *why;
};

static int note(struct applier *applier, struct change change, const char *path, const char *second,
                const struct displaced *displaced)
{
    change.fd = -1;
    change.name_count = second ? 2 : 1;
    struct request request = {
        change, {path, second}, applier->applying->rank, .displaced = displaced, .finder = &applier->finder};
    return recorder_note(&request, &applier->grant, applier->why);
}

static int permit(struct applier *applier, struct change change, const char *path, const char *second)
{
    int error = note(applier, change, path, second, NULL);
    return error < 0 ? error : recorder_sync(applier->why);
}

/* Takes a call's result, or a negative errno that is not -1. */
static int check(const struct applier *applier, const struct step *step, int result)
{
    int error = result == -1 ? -errno : result;
    return error < 0
               ? fail(applier->why, error, "cannot %s %s: %s",
                      step->kind <= STEP_REMOVE_DIRECTORY && step->kind != STEP_MODE ? "remove" : "put back",
                      step->path, errno_text(error))
               : 0;
}

static int as_result(int error)
{
    errno = -error;
    return error < 0 ? -1 : 0;
}

/* Those that someone else has removed. */
static void make_parents(const char *path)
{
    char parent[PATH_MAX];
    copy_text(parent, sizeof(parent), path);
    if (access(dirname(parent), F_OK) < 0)
        store_make_directories(parent, &(struct reason){""});
}

static int make(struct applier *applier, const struct step *step)
{
    mode_t mode = step->state.mode;
    make_parents(step->path);
    int error =
        permit(applier, (struct change){CHANGE_MAKE, .flags = S_ISDIR(mode) ? CHANGE_OF_DIRECTORY : 0},
               step->path, NULL);
    int result = error < 0       ? 0
                 : S_ISDIR(mode) ? mkdir(step->path, 0700)
                 : S_ISLNK(mode) ? symlink(step->source, step->path)
                                 : mknod(step->path, (mode & S_IFMT) | 0600, 0);
    /* Other nodes may be making the same stand-in. */
    if (error < 0 || (result < 0 && errno == EEXIST && (S_ISDIR(mode) || step->flags & STEP_STANDS_IN)))
        return error;
    return check(applier, step, result < 0 || S_ISLNK(mode) ? result : chmod(step->path, mode & ALLPERMS));
}

/* Returns a descriptor of an empty file, which may be written up to the step's size. */
static int open_empty(struct applier *applier, const struct step *step, const struct displaced *displaced)
{
    struct change opening = {CHANGE_OPEN, .flags = CHANGE_WRITES | CHANGE_CREATES | CHANGE_TRUNCATES};
    int error = note(applier, opening, step->path, NULL, displaced);
    if (error < 0 || (error = recorder_sync(applier->why)) < 0)
        return error;
    chmod(step->path, 0600);
    int fd = open(step->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return check(applier, step, fd);
    if ((error = permit(applier, (struct change){CHANGE_RESIZE, .offset = step->state.size}, step->path,
                        NULL)) < 0)
        close(fd);
    return error < 0 ? error : fd;
}

static int finish_file(struct applier *applier, const struct step *step, int fd, int error)
{
    struct stat status;
    if (error == 0 && fstat(fd, &status) == 0 && (uint64_t)status.st_size != step->state.size)
        error = check(applier, step, ftruncate(fd, (off_t)step->state.size));
    /* Only its owner may, and then the job could not have changed the mode either. */
    if (error == 0) {
        file_set_time(fd, step->state.modified_ns);
        fchmod(fd, step->state.mode & ALLPERMS);
    }
    int result = close(fd);
    return error < 0 ? error : check(applier, step, result);
}

static int link_or_copy(struct applier *applier, const struct step *step)
{
    make_parents(step->path);
    int error = step->flags & STEP_COPIES
                    ? 0
                    : permit(applier, (struct change){.kind = CHANGE_LINK}, step->source, step->path);
    if (error < 0 || (!(step->flags & STEP_COPIES) && link(step->source, step->path) == 0))
        return error;
    int source = open(step->source, O_RDONLY | O_CLOEXEC);
    int fd = source < 0 ? check(applier, step, source) : open_empty(applier, step, NULL);
    error = fd < 0 ? fd
                   : finish_file(applier, step, fd,
                                 check(applier, step, as_result(file_copy(source, fd, &step->state))));
    close_fd(&source);
    return error;
}

static int write_scratch(struct applier *applier, const struct step *step)
{
    make_parents(step->path);
    bool is_link = step->source && access(step->path, F_OK) < 0;
    int error = is_link ? permit(applier, (struct change){.kind = CHANGE_LINK}, step->source, step->path) : 0;
    if (error < 0 || (is_link && link(step->source, step->path) == 0))
        return error;
    const struct displaced *displaced;
    if ((error = displace(&applier->displacer, step, &displaced, applier->why)) < 0 ||
        (error = displace_sync(&applier->displacer, applier->why)) < 0)
        return error;
    int fd = open_empty(applier, step, displaced);
    if (fd >= 0 && (error = scratch_write(step->scratch, applier->reader, fd, applier->why)) < 0)
        fail(applier->why, error, "cannot put back %s: %.512s", step->path, applier->why->text);
    return fd < 0 ? fd : finish_file(applier, step, fd, error);
}

static int write_zeros(int fd, struct range range)
{
    static const char zeros[64 * KIB];
    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range.start,
                  (off_t)(range.end - range.start)) == 0)
        return 0;
    int error = lseek(fd, (off_t)range.start, SEEK_SET) < 0 ? -errno : 0;
    for (uint64_t step; error == 0 && !range_is_empty(range); range.start += step)
        error = write_fully(fd, zeros, step = min_u64(range.end - range.start, sizeof(zeros)));
    return error;
}

static int write_extent(int fd, const struct extent *extent, uint64_t size_now)
{
    const struct undo_entry *blocks = extent->blocks;
    struct range range = extent->range, existing = {range.start, min_u64(range.end, size_now)};
    if (!blocks)
        return lseek(fd, (off_t)range.start, SEEK_SET) < 0
                   ? -errno
                   : write_fully(fd, extent->bytes, range.end - range.start);
    /* A kept file may have holes. */
    int error = blocks->record.data_bytes > 0 || range_is_empty(existing) ? 0 : write_zeros(fd, existing);
    if (error < 0 || blocks->record.flags & UNDO_HOLE)
        return error;
    int source = open(blocks->second ? blocks->second : blocks->log->path, O_RDONLY | O_CLOEXEC);
    uint64_t shift =
        (blocks->second ? blocks->record.extent.check : blocks->data_at) - blocks->record.extent.offset;
    error = source < 0
                ? -errno
                : file_copy_range(source, fd, (struct range){range.start + shift, range.end + shift}, shift);
    close_fd(&source);
    return error;
}

static bool is_first_name(struct applier *applier, const struct step *step, int pass)
{
    struct file_facts facts;
    file_look(step->path, 0, &facts);
    uint64_t key[] = {facts.device, facts.state.identity, (uint64_t)pass};
    bool is_first = !map_find(&applier->mended, KEY_OF(key));
    map_enter(&applier->mended, KEY_OF(key), 0);
    return is_first;
}

static int note_contents(struct applier *applier, const struct step *step, const struct displaced *displaced)
{
    int error = note(applier, (struct change){.kind = CHANGE_ATTRIBUTES}, step->path, NULL, NULL);
    for (size_t i = 0; i < step->extent_count && error == 0; i++) {
        struct range range = step->extents[i].range;
        struct change write = {CHANGE_WRITE, .offset = range.start, .length = range.end - range.start};
        error = note(applier, write, step->path, NULL, displaced);
    }
    return error < 0 ? error
                     : note(applier, (struct change){CHANGE_RESIZE, .offset = step->state.size}, step->path,
                            NULL, displaced);
}

static int write_contents(struct applier *applier, const struct step *step)
{
    bool writes = step->extent_count > 0 || step->size_now != step->state.size;
    int flags = (writes ? O_WRONLY : O_RDONLY) | O_NOFOLLOW | O_CLOEXEC, fd = open(step->path, flags),
        error = 0;
    if (fd < 0 && errno == EACCES && chmod(step->path, 0600) == 0)
        fd = open(step->path, flags);
    for (size_t i = 0; i < step->extent_count && fd >= 0 && error == 0; i++)
        error = write_extent(fd, &step->extents[i], step->size_now);
    return fd < 0 ? check(applier, step, fd)
                  : finish_file(applier, step, fd, check(applier, step, as_result(error)));
}

static int rename_back(struct applier *applier, const struct step *step)
{
    make_parents(step->path);
    int error = permit(applier, (struct change){.kind = CHANGE_RENAME}, step->source, step->path);
    return error < 0 ? error
                     : check(applier, step,
                             applier->grant.verdict == VERDICT_DONE ? as_result(applier->grant.result)
                                                                    : rename(step->source, step->path));
}

static int take_alone(struct applier *applier, const struct step *step)
{
    int error;
    switch (step->kind) {
    case STEP_OUTCOME:
        return recorder_note_outcome(step->id, step->flags & STEP_IS_SCRATCH, step->flags & STEP_HAS_HAPPENED,
                                     applier->why);
    case STEP_MODE:
        error = permit(applier, (struct change){.kind = CHANGE_ATTRIBUTES}, step->path, NULL);
        return error < 0 ? error : check(applier, step, chmod(step->path, step->state.mode & ALLPERMS));
    case STEP_REMOVE_DIRECTORY:
        error =
            permit(applier, (struct change){CHANGE_REMOVE, .flags = CHANGE_OF_DIRECTORY}, step->path, NULL);
        /* On another host, it may be someone else's by the same name. */
        return error < 0 || rmdir(step->path) == 0 || (errno == ENOTEMPTY && step->flags & STEP_IS_SCRATCH)
                   ? error
                   : check(applier, step, -1);
    case STEP_RENAME:
        return rename_back(applier, step);
    case STEP_MAKE:
        return make(applier, step);
    case STEP_LINK:
        return link_or_copy(applier, step);
    default:
        return write_scratch(applier, step);
    }
}

/* Removals and contents each wait for a sync, so all in a row share theirs. */
static int take_together(struct applier *applier, const struct step *const *steps, size_t count)
{
    const struct displaced **displaced = checked(calloc(count, sizeof(void *)));
    bool removes = steps[0]->kind == STEP_REMOVE;
    int error = 0;
    for (size_t i = 0; i < count && error == 0; i++)
        if (removes || is_first_name(applier, steps[i], 0))
            error = displace(&applier->displacer, steps[i], &displaced[i], applier->why);
    error = error < 0 ? error : displace_sync(&applier->displacer, applier->why);
    for (size_t i = 0; i < count && error == 0; i++)
        error = removes ? note(applier, (struct change){.kind = CHANGE_REMOVE}, steps[i]->path, NULL,
                               displaced[i])
                        : note_contents(applier, steps[i], displaced[i]);
    error = error < 0 ? error : recorder_sync(applier->why);
    for (size_t i = 0; i < count && error == 0; i++)
        if (removes)
            error = check(applier, steps[i], unlink(steps[i]->path));
        else if (is_first_name(applier, steps[i], 1))
            error = write_contents(applier, steps[i]);
    free(displaced);
    return error;
}

/* Or the log of their removal would have a later restart take them for old, and put them back. */
static int log_lost_records(struct applier *applier, const struct plan *plan)
{
    int error = 0;
    for (size_t i = 0; i < plan->unlogged_count && error == 0; i++) {
        struct request request = {{CHANGE_MAKE, .fd = -1, .name_count = 1},
                                  {plan->unlogged[i].path},
                                  applier->applying->rank,
                                  .finder = &applier->finder,
                                  .has_made_it = true};
        if (applier->applying->takes_shared || plan->unlogged[i].is_scratch)
            error = recorder_note(&request, &applier->grant, applier->why);
    }
    return error;
}

int plan_apply(const struct plan *plan, const struct applying *applying, struct reason *why)
{
    struct applier *applier = checked(calloc(1, sizeof(*applier)));
    *applier = (struct applier){applying,
                                {.directory = applying->directory},
                                checked(pack_reader_new(applying->directory)),
                                .why = why};
    const struct step **steps = NULL;
    size_t count = 0;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (applying_takes(applying, step))
            summary_count(applying->changes, ARRAY_ADD(steps, count) = step);
    int error = log_lost_records(applier, plan);
    for (size_t first = 0, end; first < count && error == 0; first = end) {
        bool goes_together = steps[first]->kind == STEP_REMOVE || steps[first]->kind == STEP_CONTENTS;
        for (end = first + 1; goes_together && end < count && steps[end]->kind == steps[first]->kind;)
            end++;
        error = goes_together ? take_together(applier, steps + first, end - first)
                              : take_alone(applier, steps[first]);
    }
    applying->changes->displaced += applier->displacer.count;
    if (error == 0 && count > 0 && (error = recorder_flush(why)) == 0)
        error = recorder_sync_files(false, why);
    arena_free(&applier->displacer.arena);
    pack_reader_free(applier->reader);
    map_clear(&applier->mended);
    free(applier);
    free(steps);
    return error;
}
