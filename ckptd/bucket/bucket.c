#include "ckptd/bucket/bucket.h"

#include "ckptd/bucket/bucket_lock.h"
#include "ckptd/bucket/objects.h"
#include "ckptd/bucket/request.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789"
#define BUCKET_NAME_MAX 63
#define PREFIX_MAX 900 /* of the 1,024 bytes that a key may have */

bool bucket_is_url(const char *text)
{
    return strncasecmp(text, BUCKET_SCHEME, strlen(BUCKET_SCHEME)) == 0;
}

static int check_url(const char *place, struct reason *why)
{
    size_t bucket = strcspn(place, "/");
    if (bucket < 3 || bucket > BUCKET_NAME_MAX || strspn(place, LOWER ".-") != bucket ||
        !strchr(LOWER, place[0]))
        return fail(why, -EINVAL, "a bucket's name has 3 to %d lower-case letters, digits, dots and hyphens",
                    BUCKET_NAME_MAX);
    for (const char *part = place + bucket; *part != '\0'; part += strcspn(part + 1, "/") + 1) {
        size_t length = strcspn(part + 1, "/");
        if (length <= 2 && strspn(part + 1, ".") >= length)
            return fail(why, -EINVAL, "no part of a prefix can be empty, \".\" or \"..\"");
    }
    for (const char *at = place; *at != '\0'; at += printable_length(at))
        if (printable_length(at) == 0 || at - place > PREFIX_MAX)
            return fail(why, -EINVAL, "a prefix is up to %d bytes of printable UTF-8", PREFIX_MAX);
    return 0;
}

int bucket_directory(const char *url, const char *root, char directory[PATH_MAX], struct reason *why)
{
    char place[PATH_MAX];
    copy_text(place, sizeof(place), url + strlen(BUCKET_SCHEME));
    while (ends_with(place, "/"))
        place[strlen(place) - 1] = '\0';
    if (check_url(place, why) < 0)
        return fail(why, -EINVAL, "cannot use %s: %s", url, why->text);
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    bool has_state = state && state[0] == '/';
    if (!root && !has_state && !(home && home[0] == '/'))
        return fail(why, -EINVAL, "%s needs HOME or XDG_STATE_HOME, for a directory on each host", url);
    return snprintf(directory, PATH_MAX, "%s%s" STORE_BUCKETS "%s",
                    root        ? root
                    : has_state ? state
                                : home,
                    root        ? ""
                    : has_state ? "/belay"
                                : "/.local/state/belay",
                    place) < PATH_MAX / 2
               ? 0
               : fail(why, -ENAMETOOLONG, "the directory for %s would have too long a path", url);
}

void bucket_name(char name[PATH_MAX], uint32_t generation, const char *part)
{
    mirror_path(name, "", generation, part);
    memmove(name, name + 1, strlen(name));
}

/* 0 if it is in no generation's directory. Else it gives the rest of the name. */
static uint32_t generation_of(const char *name, const char **part)
{
    char first[32];
    size_t length = strcspn(name, "/");
    snprintf(first, sizeof(first), "%.*s", (int)length, name);
    *part = name + length + (name[length] != '\0');
    return strchr(*part, '/') ? 0 : store_generation_of(first);
}

static uint32_t generation_of_manifest(const char *name)
{
    const char *part;
    uint32_t generation = generation_of(name, &part);
    return strcmp(part, STORE_MANIFEST) == 0 ? generation : 0;
}

/* Pulling */

struct pulling {
    const char *directory;
    bool (*is_wanted)(const char *name);
    int error;
    struct reason *why;
};

static void pull_if_wanted(const void *name, void *bytes, void *context)
{
    struct pulling *pulling = context;
    int error = pulling->error == 0 && pulling->is_wanted(name)
                    ? object_download(pulling->directory, name, *(uint64_t *)bytes, NULL, pulling->why)
                    : 0;
    pulling->error = error < 0 && error != -ENOENT ? error : pulling->error; /* a running job has pruned it */
}

static bool is_manifest_or_mark(const char *name)
{
    return generation_of_manifest(name) != 0 || strcmp(name, MARK_FINISHED) == 0 ||
           strcmp(name, MARK_BEGINNING) == 0;
}

static void remove_unless_found(const char *directory, const struct map *found, const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    if (!map_find(found, text_key(name)))
        unlink(path);
}

static void make_generation(const void *name, void *bytes, void *directory)
{
    (void)bytes;
    const char *part;
    if (generation_of(name, &part) != 0)
        store_make_room(directory, generation_of(name, &part), &(struct reason){""});
}

int bucket_pull(const char *directory, struct reason *why)
{
    struct map found = {0};
    struct pulling pulling = {directory, is_manifest_or_mark, store_make_directories(directory, why), why};
    if (pulling.error < 0 || (pulling.error = objects_list(directory, &found, why)) < 0) {
        map_clear(&found);
        return pulling.error;
    }
    uint32_t *generations;
    char name[PATH_MAX];
    for (ssize_t i = store_list(directory, &generations, why); i-- > 0;) {
        bucket_name(name, generations[i], STORE_MANIFEST);
        remove_unless_found(directory, &found, name);
    }
    free(generations);
    store_sweep(directory);
    remove_unless_found(directory, &found, MARK_FINISHED);
    remove_unless_found(directory, &found, MARK_BEGINNING);
    map_visit(&found, make_generation, (void *)directory); /* so that lost manifests show */
    map_visit(&found, pull_if_wanted, &pulling);
    map_clear(&found);
    return pulling.error;
}

static bool is_end_of_step(const char *name)
{
    return strcmp(name, MARK_FINISHED) == 0 || fnmatch("step-[0-9]*/" MARK_FINISHED, name, FNM_PATHNAME) == 0;
}

int bucket_pull_steps(const char *directory, struct reason *why)
{
    struct map found = {0};
    struct pulling pulling = {directory, is_end_of_step, store_make_directories(directory, why), why};
    if (pulling.error < 0 || (pulling.error = objects_list(directory, &found, why)) < 0) {
        map_clear(&found);
        return pulling.error;
    }
    remove_unless_found(directory, &found, MARK_FINISHED);
    for (uint32_t step = 2;; step++) {
        char name[32], path[PATH_MAX + 32];
        snprintf(name, sizeof(name), "step-%u/" MARK_FINISHED, step);
        remove_unless_found(directory, &found, name);
        snprintf(name, sizeof(name), "step-%u/lock", step);
        snprintf(path, sizeof(path), "%s/step-%u", directory, step);
        if (map_find(&found, text_key(name)))
            store_make_directories(path, why);
        else if (rmdir(path) < 0 && errno == ENOENT)
            break;
    }
    map_visit(&found, pull_if_wanted, &pulling);
    map_clear(&found);
    return pulling.error;
}

int bucket_push_mark(const char *directory, const char *name, struct reason *why)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    return access(path, F_OK) == 0 ? object_upload(directory, name, NULL, why)
                                   : object_remove(directory, name, why);
}

/* Generations */

int bucket_check(const char *directory, const struct manifest *manifest, struct reason *why)
{
    struct map found = {0};
    int error = objects_list(directory, &found, why);
    for (const struct manifest_part *part = manifest->parts;
         part < manifest->parts + manifest->part_count && error == 0; part++) {
        char name[PATH_MAX];
        bucket_name(name, manifest->job.generation, part->name);
        const uint64_t *bytes = map_find(&found, text_key(name));
        if (!bytes || *bytes != part->bytes)
            error = fail(why, bytes ? -EBADMSG : -ENOENT, BUCKET_SCHEME "%s/%s %s",
                         store_bucket_of(directory), name, bytes ? "has the wrong length" : "is missing");
    }
    map_clear(&found);
    return error;
}

int bucket_fetch(const char *directory, const struct manifest *manifest, struct reason *why)
{
    int error = 0;
    for (const struct manifest_part *part = manifest->parts;
         part < manifest->parts + manifest->part_count && error == 0; part++) {
        char name[PATH_MAX];
        bucket_name(name, manifest->job.generation, part->name);
        error = mirror_has(directory, manifest->job.generation, part)
                    ? 0
                    : object_download(directory, name, part->bytes, NULL, why);
    }
    return error;
}

int bucket_withdraw(const char *directory, uint32_t generation, struct reason *why)
{
    char name[PATH_MAX];
    bucket_name(name, generation, STORE_MANIFEST);
    int error = bucket_lock_renew(why);
    return error < 0 ? error : object_remove(directory, name, why);
}

int bucket_commit(const char *directory, const struct manifest *manifest, struct reason *why)
{
    char name[PATH_MAX];
    bucket_name(name, manifest->job.generation, STORE_MANIFEST);
    int error = bucket_check(directory, manifest, why);
    if (error < 0 || (error = bucket_lock_renew(why)) < 0)
        return error;
    char *text = checked(manifest_format(manifest));
    struct s3_request request = {"PUT", directory, name, .bytes = text, .length = strlen(text)};
    error = s3_perform(&request, why);
    free(request.answer);
    free(text);
    return error;
}

struct pruning {
    const char *directory;
    uint32_t *generations;
    size_t count;
    struct map needed; /* names */
};

static void note_generation(const void *name, void *bytes, void *context)
{
    (void)bytes;
    struct pruning *pruning = context;
    if (generation_of_manifest(name) != 0)
        ARRAY_ADD(pruning->generations, pruning->count) = generation_of_manifest(name);
}

static int compare_generations(const void *left, const void *right)
{
    return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

static bool note_needs(struct pruning *pruning, uint32_t generation)
{
    char name[PATH_MAX];
    struct manifest *manifest = checked(calloc(1, sizeof(*manifest)));
    bool is_read = store_read_manifest(pruning->directory, generation, manifest, &(struct reason){""}) == 0;
    for (size_t i = 0; is_read && i < manifest->part_count; i++) {
        bucket_name(name, generation, manifest->parts[i].name);
        map_enter(&pruning->needed, text_key(name), 0);
    }
    manifest_free(manifest);
    free(manifest);
    return is_read;
}

static void remove_unless_needed(const void *name, void *bytes, void *context)
{
    (void)bytes;
    const struct pruning *pruning = context;
    const char *part;
    bool is_ours = generation_of(name, &part) != 0
                       ? store_is_own_file(part)
                       : strncmp(name, STORE_PACKS "/", sizeof(STORE_PACKS)) == 0 &&
                             pack_id_of(part, &(struct pack_id){0});
    if (is_ours && !map_find(&pruning->needed, text_key(name)))
        object_remove(pruning->directory, name, &(struct reason){""});
}

/* Manifests go first, and nothing else unless all those that stay can be read. */
void bucket_prune(const char *directory, uint32_t keep)
{
    struct map found = {0};
    struct pruning pruning = {.directory = directory};
    struct reason ignored;
    bool goes_on = objects_list(directory, &found, &ignored) == 0;
    map_visit(&found, note_generation, &pruning);
    if (pruning.count > 0)
        qsort(pruning.generations, pruning.count, sizeof(uint32_t), compare_generations);
    for (size_t i = 0; i < pruning.count && goes_on; i++)
        goes_on = i + keep < pruning.count ? bucket_withdraw(directory, pruning.generations[i], &ignored) == 0
                                           : note_needs(&pruning, pruning.generations[i]);
    if (goes_on && bucket_lock_renew(&ignored) == 0)
        map_visit(&found, remove_unless_needed, &pruning);
    map_clear(&pruning.needed);
    map_clear(&found);
    free(pruning.generations);
}
