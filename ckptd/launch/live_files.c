#include "ckptd/launch/live_files.h"

#include "ckptd/launch/job.h"
#include "ckptd/launch/journals.h"
#include "ckptd/launch/ranks.h"
#include "proto/base/clock.h"
#include "proto/base/maps.h"

#include <errno.h>
#include <glob.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void *live; /* a tsearch tree of paths */

static int compare_paths(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void add(void **tree, const char *path)
{
    if (!tfind(path, tree, compare_paths))
        tsearch(memcpy(must_allocate(strlen(path) + 1, 1), path, strlen(path)), tree, compare_paths);
}

static void add_open_files(void **tree, pid_t pid)
{
    char path[PATH_MAX];
    glob_t found = {0};
    snprintf(path, sizeof(path), "/proc/%d/fd/*", pid);
    glob(path, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        ssize_t length = readlink(found.gl_pathv[i], path, sizeof(path) - 1);
        path[length > 0 ? length : 0] = '\0';
        if (path[0] == '/' && !starts_with(path, "/memfd:"))
            add(tree, path);
    }
    globfree(&found);
}

static void add_mapped_files(void **tree, pid_t pid)
{
    char path[64], *text = NULL;
    size_t room = 0;
    snprintf(path, sizeof(path), "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return;
    for (struct maps_line line; getline(&text, &room, maps) > 0;) {
        text[strcspn(text, "\n")] = '\0';
        if (maps_parse(text, &line) && line.shared && !ends_with(line.name, " (deleted)"))
            add(tree, line.name);
    }
    free(text);
    fclose(maps);
}

static void write_path(const void *node, VISIT visit, void *list)
{
    if (visit == postorder || visit == leaf)
        fprintf(list, "%s%c", *(char *const *)node, 0);
}

void live_files_report(uint32_t cut)
{
    void *tree = NULL;
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++) {
        if (ranks_pid(rank) == 0)
            continue;
        add_open_files(&tree, ranks_pid(rank));
        add_mapped_files(&tree, ranks_pid(rank));
        uint32_t cursor = 0;
        for (const struct journal_file *file; (file = journal_next_file(journal_of(rank), cut, &cursor));)
            add(&tree, file->path);
    }
    char *bytes;
    size_t length;
    FILE *list = must_open_memory(&bytes, &length);
    twalk_r(tree, write_path, list);
    fclose(list);
    tell_run(CHANNEL_FILES, 0, bytes, length);
    free(bytes);
    tdestroy(tree, free);
}

void live_files_set(const char *paths, size_t length)
{
    tdestroy(live, free);
    live = NULL;
    for (const char *path = paths; path < paths + length; path += strlen(path) + 1)
        add(&live, path);
}

static bool is_live(const char *path)
{
    return tfind(path, &live, compare_paths);
}

static int refuse(const char *verb, const char *path, struct reason *why)
{
    return fail(why, -EBUSY, "it would %s %s again, which other ranks use", verb, path);
}

static int check_saved_files(const struct prologue *prologue, struct reason *why)
{
    struct prologue_entry entry;
    for (uint64_t cursor = 0; prologue_next(prologue, &cursor, &entry);) {
        struct stat status;
        if (entry.record.type != IMAGE_FILE || !is_live(entry.path))
            continue;
        if (entry.record.flags & FILE_MAPPED)
            return refuse("write its mapping of", entry.path, why);
        if (entry.record.flags & FILE_APPENDED && stat(entry.path, &status) == 0 &&
            (uint64_t)status.st_size != entry.record.length)
            return refuse("append to", entry.path, why);
    }
    return 0;
}

static bool is_saved(const struct recipes *recipes, uint32_t rank, const char *path)
{
    struct prologue_entry entry;
    for (uint64_t cursor = 0;
         recipes && prologue_next(&recipes_of(recipes, rank)->prologue, &cursor, &entry);)
        if (entry.record.type == IMAGE_FILE && entry.record.flags & FILE_WRITTEN &&
            strcmp(entry.path, path) == 0)
            return true;
    return false;
}

int live_files_put_back(uint32_t rank, const struct recipes *recipes, uint32_t cut, struct reason *why)
{
    const struct journal *journal = journal_of(rank);
    const struct journal_file *file;
    for (uint32_t cursor = 0; (file = journal_next_file(journal, cut, &cursor));)
        if (file->flags != 0 && is_live(file->path))
            return refuse(file->flags & JOURNAL_TRUNCATES ? "empty" : "append to", file->path, why);
    int error = recipes ? check_saved_files(&recipes_of(recipes, rank)->prologue, why) : 0;
    if (error == 0 && recipes)
        error = restore_put_back(recipes, is_live, notify, why);
    for (uint32_t cursor = 0; error == 0 && (file = journal_next_file(journal, cut, &cursor));)
        if (file->flags & JOURNAL_APPENDS && !is_saved(recipes, rank, file->path))
            error = restore_cut_back(job.directory, file->path, file->size, notify, why);
    return error;
}
