#include "tools/belay/query/generations.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/job_directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Of its own files, and of the packs that it needs from this generation on. */
static uint64_t bytes_since(const struct manifest *manifest, uint32_t generation)
{
    uint64_t bytes = 0;
    struct pack_id id;
    for (size_t i = 0; i < manifest->part_count; i++)
        if (!pack_id_of(manifest->parts[i].name, &id) || id.generation >= generation)
            bytes += manifest->parts[i].bytes;
    return bytes;
}

uint64_t generation_bytes(const struct manifest *manifest)
{
    return bytes_since(manifest, 0);
}

uint64_t generation_new_bytes(const struct manifest *manifest)
{
    return bytes_since(manifest, manifest->job.generation);
}

static char scratch[PATH_MAX];

static void remove_scratch(void)
{
    remove_tree(scratch);
}

/* A job may be using the host's own directory. This one is on the same disk. */
static const char *look_into_bucket(const char *given, struct reason *why)
{
    static char directory[PATH_MAX];
    snprintf(scratch, sizeof(scratch), "%.*s", (int)(store_bucket_of(given) - strlen(STORE_BUCKETS) - given),
             given);
    if (store_make_directories(scratch, why) < 0)
        return NULL;
    snprintf(scratch + strlen(scratch), sizeof(scratch) - strlen(scratch), "/look-XXXXXX");
    if (!mkdtemp(scratch)) {
        fail_errno(why, "cannot make %s", scratch);
        return NULL;
    }
    atexit(remove_scratch);
    job_directory_of_bucket(job_directory_name(given), scratch, directory);
    if (bucket_pull_steps(directory, why) < 0)
        return NULL;
    job_directory_follow_steps(directory);
    return bucket_pull(directory, why) < 0 ? NULL : directory;
}

ssize_t generations_list(const char *given, char directory[PATH_MAX], uint32_t **generations)
{
    struct reason why;
    given = job_directory_find(given);
    given = store_bucket_of(given) ? look_into_bucket(given, &why) : given;
    ssize_t count = given ? store_list(given, generations, &why) : -EIO;
    if (count < 0 || absolute_path(given, directory, &why) < 0)
        exit(complain(1, "%s", why.text));
    return count;
}

bool generation_was_pruned(const char *directory, uint32_t generation)
{
    return !store_has(directory, generation);
}
