#include "ckptd/store/local_copies.h"

#include "ckptd/job.h"
#include "ckptd/store/coding.h"
#include "ckptd/store/local.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "proto/base/futex.h"

#include <errno.h>
#include <stdlib.h>

static char directory[PATH_MAX]; /* empty with no --local-dir */
static void (*tell_main_thread)(void);
static struct node_files committed;
static bool sweeps;
static _Atomic uint32_t is_flushing;

static pthread_mutex_t warning_lock = PTHREAD_MUTEX_INITIALIZER;
static struct reason warning;

int local_copies_open(void (*on_news)(void), struct reason *why)
{
    tell_main_thread = on_news;
    if (job.local_root[0] == '\0')
        return 0;
    int error = local_open(directory, job.local_root, job.description.id, job.start, job.layout->self, why);
    return error < 0 || job.layout->node_count == 1 ? error : coding_listen(directory, why);
}

static void warn(const struct reason *why, const char *consequence)
{
    pthread_mutex_lock(&warning_lock);
    fail(&warning, 0, "warning: %s. %s.", why->text, consequence);
    pthread_mutex_unlock(&warning_lock);
    tell_main_thread();
}

void local_copies_report(void)
{
    pthread_mutex_lock(&warning_lock);
    if (warning.text[0] != '\0')
        notify(warning.text);
    warning.text[0] = '\0';
    pthread_mutex_unlock(&warning_lock);
}

void local_copies_close(void)
{
    struct manifest manifest = {0};
    struct reason ignored;
    if (directory[0] != '\0' && job.copies == COPIES_SPARE)
        local_remove(directory);
    if (job.copies != COPIES_UNKNOWN)
        return;
    /* A commit that this node has not heard of is the one after its last. */
    uint32_t *generations;
    ssize_t count = directory[0] == '\0' ? -1 : store_list(job.directory, &generations, &ignored);
    if (count < 0)
        return;
    if (count == 0 || (store_read_manifest(job.directory, generations[count - 1], &manifest, &ignored) == 0 &&
                       (manifest.start != job.start || mirror_is_whole(job.directory, &manifest))))
        local_remove(directory);
    manifest_free(&manifest);
    free(generations);
}

const char *local_copies_directory(void)
{
    return directory[0] != '\0' ? directory : job.directory;
}

int local_copies_flush_now(const struct node_files *files, struct reason *why)
{
    struct mirror mirror = {job.directory, files->generation, job.start, &job.bytes_stored};
    int error = 0;
    for (size_t i = 0; i < files->count && error == 0; i++)
        error = mirror_fetch(&mirror, &files->parts[i], directory, why);
    return error;
}

int local_copies_secure(const struct node_files *files, bool stops, struct reason *why)
{
    if (directory[0] == '\0')
        return 0;
    while (is_flushing)
        futex_wait(&is_flushing, 1, FUTEX_FOREVER);
    char inside[PATH_MAX], packs[PATH_MAX];
    snprintf(packs, sizeof(packs), "%s/" STORE_PACKS, directory);
    int error = store_path(inside, directory, files->generation, "", why);
    if (error < 0 || (error = store_sync_directory(inside, why)) < 0 ||
        (error = store_sync_directory(packs, why)) < 0)
        return error;
    if (stops)
        return local_copies_flush_now(files, why);
    static struct node_files load;
    load = (struct node_files){.generation = files->generation};
    for (size_t i = 0; i < files->count; i++)
        if (!mirror_has(job.directory, files->generation, &files->parts[i]))
            load.parts[load.count++] = files->parts[i];
    if ((error = coding_run(job.attempt, &load, why)) < 0 && error != -ECANCELED)
        warn(why, "This checkpoint waits for --dir instead");
    return error < 0;
}

static void *flush(void *unused)
{
    struct reason why;
    int error = local_copies_flush_now(&committed, &why);
    if (error < 0 && error != -EEXIST) /* another node that needs the pack is at it */
        warn(&why,
             "This checkpoint is only on the nodes' own disks, and the last one that is in --dir is kept");
    if (sweeps)
        local_sweep(directory, &(struct manifest){.job.generation = committed.generation,
                                                  .part_count = committed.count,
                                                  committed.parts,
                                                  .start = job.start});
    futex_store_and_wake(&is_flushing, 0);
    tell_main_thread();
    return unused;
}

void local_copies_flush(const struct node_files *files, bool are_new)
{
    if (directory[0] == '\0')
        return;
    committed = *files;
    sweeps = are_new;
    is_flushing = 1;
    pthread_t thread;
    if (pthread_create(&thread, NULL, flush, NULL) == 0)
        pthread_detach(thread);
    else
        flush(NULL);
}

void local_copies_discard(uint32_t generation)
{
    char name[PART_NAME_MAX], path[PATH_MAX];
    pack_name(name, (struct pack_id){generation, job.first_rank});
    mirror_path(path, directory, generation, name);
    if (directory[0] != '\0' && !store_has(job.directory, generation))
        unlink(path);
}

bool local_copies_are_flushing(void)
{
    return is_flushing;
}
