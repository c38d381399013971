/* `belay verify`. */
#include "ckptd/store/verify.h"
#include "ckptd/bucket/bucket.h"
#include "ckptd/bucket/objects.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "tools/belay/cli.h"
#include "tools/belay/progress.h"
#include "tools/belay/query/generations.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/recovery/restorable.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static uint64_t bytes_read, bytes_to_read;

static void on_progress(uint64_t bytes)
{
    bytes_read += bytes;
    progress_show("verifying", bytes_read, bytes_to_read);
}

static void on_damage(const char *path, const char *where, int error);

static struct verification verification = {.on_progress = on_progress, .on_damage = on_damage};
static bool has_damage_left, has_failed_to_mend;
static char directory[PATH_MAX];
static struct map mended; /* names, for a bucket */
static void *packs;       /* a tsearch tree of the names of those in use */

static void on_damage(const char *path, const char *where, int error)
{
    progress_clear();
    if (store_bucket_of(directory) && verification.repairs && error == 0)
        map_enter(&mended, text_key(path + strlen(directory) + 1), 0);
    path = job_directory_name(path);
    has_damage_left |= !verification.repairs || error < 0;
    has_failed_to_mend |= verification.repairs && error < 0;
    if (!verification.repairs)
        complain(0, "%s is damaged in %s; nothing is lost yet, and --repair mends it", path, where);
    else if (error < 0)
        complain(0, "%s is damaged in %s, and cannot be mended: %s", path, where, errno_text(error));
    else
        printf("mended %s in %s\n", path, where);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void note_packs(const struct manifest *manifest)
{
    for (const struct manifest_part *part = manifest->parts; part < manifest->parts + manifest->part_count;
         part++)
        if (pack_id_of(part->name, &(struct pack_id){0}) && !tfind(part->name, &packs, compare_names))
            or_exit(tsearch(or_exit(strdup(part->name)), &packs, compare_names));
}

static void check_parity_of(void *name)
{
    struct pack_id id;
    pack_id_of(name, &id);
    verify_parity(&verification, directory, id);
    free(name);
}

static int verify_generation(uint32_t generation)
{
    struct reason why;
    struct manifest manifest = {0};
    int error = store_read_manifest(directory, generation, &manifest, &why);
    if (error == 0 && manifest.copies_root[0] != '\0' && !mirror_is_whole(directory, &manifest)) {
        manifest_free(&manifest);
        return complain(!lock_is_held(directory),
                        "checkpoint %u cannot be verified: some of it is only under %s on the job's hosts, "
                        "from where the job or a restart copies it",
                        generation, manifest.copies_root);
    }
    bytes_to_read = bytes_read + (bytes_read == 0 ? generation_bytes : generation_new_bytes)(&manifest);
    if (error == 0 && (error = restorable_test(directory, &manifest, true, &why)) == 0 &&
        store_bucket_of(directory) && (error = bucket_fetch(directory, &manifest, &why)) == 0)
        error = verify_files(directory, &manifest, &why);
    if (error == 0)
        error = verify_chunks(&verification, directory, &manifest, &why);
    progress_clear();
    note_packs(&manifest);
    char size[16];
    if (error == 0)
        printf("checkpoint %u is whole: %u ranks, %s; it can be restored\n", generation, manifest.job.size,
               format_bytes(generation_bytes(&manifest), size));
    manifest_free(&manifest);
    return error == 0 || generation_was_pruned(directory, generation)
               ? 0
               : complain(1, "checkpoint %u cannot be used: %s", generation, why.text);
}

static void upload_mended(const void *name, void *value, void *unused)
{
    (void)value, (void)unused;
    struct reason why;
    if (object_upload(directory, name, NULL, &why) < 0)
        has_failed_to_mend = complain(1, "%s", why.text);
}

static int verify(int argc, char **argv)
{
    static const struct option options[] = {
        {"generation", required_argument, NULL, 'g'}, {"repair", no_argument, NULL, 'r'}, HELP_OPTION, {0}};
    uint32_t wanted = 0;
    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        wanted = option == 'g' ? number_option("--generation", 1, INT32_MAX) : wanted;
        verification.repairs |= option == 'r';
    }
    uint32_t *generations;
    ssize_t count =
        generations_list(only_operand(argc, argv, "job or a directory", false), directory, &generations);
    int status = 0;
    if (count == 0)
        status = complain(1, "%s holds no checkpoint", job_directory_name(directory));
    else if (wanted != 0 && !store_has(directory, wanted))
        status = complain(1, "%s has no checkpoint %u", job_directory_name(directory), wanted);
    for (ssize_t i = 0; i < count; i++)
        if (wanted == 0 || generations[i] == wanted)
            status |= verify_generation(generations[i]);
    /* Parity that was made anew over a damaged chunk could no longer mend it. */
    if (status == 0 && wanted == 0 && !has_damage_left && !lock_is_held(directory))
        tdestroy(packs, check_parity_of);
    map_visit(&mended, upload_mended, NULL);
    free(generations);
    return status | has_failed_to_mend;
}

const struct command verify_command = {
    "verify",
    "check every byte of the checkpoints in a directory",
    "Usage: belay verify DIR [--generation G] [--repair]\n"
    "\n"
    "Reads each checkpoint in DIR, or one, against its checksums, and names any file that is damaged.\n"
    "It also checks that the job's files can be put back as they were then.\n"
    "With --repair, it mends what the files' parity allows.\n"
    "\n"
    "Exit status: 0; 1 if a checkpoint cannot be restored, a repair fails, or there is no checkpoint;\n"
    "2 for a bad command line.\n"
    "\n"
    "Example: belay verify ck\n",
    verify,
};
