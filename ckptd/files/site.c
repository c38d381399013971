#include "ckptd/files/site.h"

#include "ckptd/files/log/directory.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/recipes.h"
#include "ckptd/store/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static unsigned depth_of(const char *rest)
{
    unsigned depth = 0;
    for (; *rest != '\0'; rest++)
        depth += rest[0] == '/' && rest[1] != '\0';
    return depth;
}

static void go_up(char *path, unsigned levels)
{
    for (; levels > 0; levels--) {
        char *slash = strrchr(path, '/');
        slash[slash == path] = '\0';
    }
}

static struct file_facts look(const char *path)
{
    struct file_facts facts;
    file_look(path, 0, &facts);
    return facts;
}

static void set_root(struct job_site *site, const char *directory)
{
    struct job_files *files = &site->files;
    copy_text(files->directory, PATH_MAX, directory);
    copy_text(files->homes.root, PATH_MAX, files->home);
    for (site->home_depth = 0; !path_within(directory, files->homes.root); site->home_depth++)
        go_up(files->homes.root, 1);
    files->root_identity = look(files->homes.root).state.identity;
}

int site_begin(const char *directory, struct job_site *site, struct reason *why)
{
    *site = (struct job_site){0};
    if (!getcwd(site->files.home, PATH_MAX))
        return fail_errno(why, "cannot find the working directory");
    set_root(site, directory);
    return 0;
}

/* Whether `copy` has any of what `root` has beside the checkpoints, or there is nothing to have. */
static bool has_come_along(const char *root, const char *checkpoints, const char *copy)
{
    char path[PATH_MAX];
    bool has_any = false, has_same = false;
    DIR *entries = opendir(root);
    for (const struct dirent *entry; entries && !has_same && (entry = readdir(entries));) {
        snprintf(path, sizeof(path), "%s/%s", root, entry->d_name);
        if (entry->d_name[0] == '.' || path_within(checkpoints, path))
            continue;
        snprintf(path, sizeof(path), "%s/%s", copy, entry->d_name);
        has_any = true;
        has_same = faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    }
    if (entries)
        closedir(entries);
    return has_same || !has_any;
}

static void follow_root(const char *directory, const struct job_files *then, struct job_site *site)
{
    const char *to_directory = path_within(then->directory, then->homes.root);
    const char *to_home = path_within(then->home, then->homes.root);
    char root[PATH_MAX], home[PATH_MAX];
    if (!to_directory || !to_home)
        return;
    copy_text(root, sizeof(root), directory);
    go_up(root, depth_of(to_directory));
    snprintf(home, sizeof(home), "%s%s", root, to_home);
    if (strcmp(root, then->homes.root) == 0 || strcmp(root, "/") == 0 || strcmp(then->homes.root, "/") == 0 ||
        !S_ISDIR(look(home).state.mode))
        return;
    bool is_left = look(then->homes.root).state.identity == then->root_identity;
    bool is_same = is_left && look(root).state.identity == then->root_identity; /* by another mount */
    if (is_left && !is_same &&
        (site->original[0] == '\0' || !has_come_along(then->homes.root, then->directory, root)))
        return;
    site->has_moved = true;
    homes_move(&site->files.homes, root);
    copy_text(site->files.home, PATH_MAX, home);
}

static bool holds_job(const char *directory, uint64_t job)
{
    uint32_t *generations;
    struct manifest *manifest = calloc(1, sizeof(*manifest));
    struct reason ignored;
    bool is_found = false;
    for (ssize_t i = store_list(directory, &generations, &ignored); manifest && !is_found && i-- > 0;) {
        is_found = store_read_manifest(directory, generations[i], manifest, &ignored) == 0 &&
                   manifest->job.id == job;
        manifest_free(manifest);
    }
    free(manifest);
    free(generations);
    return is_found;
}

static void look_for_original(const char *original, const char *directory, uint64_t job,
                              struct job_site *site)
{
    struct file_facts there = look(original), here = look(directory);
    if (there.state.identity == here.state.identity || !holds_job(original, job))
        return;
    copy_text(site->original, PATH_MAX, original);
    site->is_original_busy = lock_is_held(original);
}

/* Release 0.2 did not note where the checkpoints were. Most often they were in the first rank's directory. */
static void find_old(const char *directory, const struct manifest *manifest, struct job_site *site)
{
    struct recipes recipes = {directory, manifest, 0, .end_rank = 1};
    struct prologue_entry entry;
    char original[PATH_MAX];
    copy_text(site->files.home, PATH_MAX, directory);
    if (recipes_load(&recipes, &(struct reason){""}) == 0 &&
        prologue_next(&recipes_of(&recipes, 0)->prologue, &(uint64_t){0}, &entry) && entry.path)
        copy_text(site->files.home, PATH_MAX, entry.path);
    recipes_free(&recipes);
    snprintf(original, sizeof(original), "%s%s", site->files.home, strrchr(directory, '/'));
    look_for_original(original, directory, manifest->job.id, site);
    site->is_original_busy = site->original[0] != '\0';
    set_root(site, directory);
}

void site_find(const char *directory, const struct manifest *manifest, struct job_site *site)
{
    const struct job_files *then = &manifest->files;
    *site = (struct job_site){.files = *then};
    if (then->start == 0) {
        find_old(directory, manifest, site);
        return;
    }
    if (store_bucket_of(directory) &&
        store_bucket_of(then->directory)) { /* its files are in the checkpoint */
        set_root(site, directory);
        return;
    }
    if (strcmp(directory, then->directory) != 0) {
        look_for_original(then->directory, directory, manifest->job.id, site);
        follow_root(directory, then, site);
    }
    struct undo_position from = {then->start, then->epoch};
    if (site->original[0] != '\0' && !site->has_moved)
        site->is_original_busy |=
            undo_bytes(site->original, from, UNDO_ALL) != undo_bytes(directory, from, UNDO_ALL);
    /* Former roots map to this one, so it stays unless it no longer holds the checkpoints. */
    const char *below = path_within(site->files.home, site->files.homes.root);
    if (site->files.homes.former[0] == '\0' || !below) {
        set_root(site, directory);
        return;
    }
    copy_text(site->files.directory, PATH_MAX, directory);
    site->files.root_identity = look(site->files.homes.root).state.identity;
    site->home_depth = depth_of(below);
}
