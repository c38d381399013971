/* The commands that read a checkpoint directory: list and verify. */
#include "ckptd/store/mirror.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "tools/belay/cli.h"
#include "tools/belay/progress.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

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

static uint64_t total_bytes(const struct manifest *manifest)
{
    return bytes_since(manifest, 0);
}

static uint64_t new_bytes(const struct manifest *manifest)
{
    return bytes_since(manifest, manifest->job.generation);
}

static void print_row(const struct manifest *manifest)
{
    char created[32] = "", size[16], added[16];
    time_t seconds = manifest->created;
    struct tm local;
    if (localtime_r(&seconds, &local))
        strftime(created, sizeof(created), "%F %T", &local);
    printf("%-12u%-21s%-7u%-12s%-12s", manifest->job.generation, created, manifest->job.size,
           format_bytes(total_bytes(manifest), size), format_bytes(new_bytes(manifest), added));
    print_column(manifest->job.name, 15);
    printf(" %s\n", manifest->command);
}

static bool is_on_its_way(const char *directory, const struct manifest *manifest)
{
    return manifest->copies_root[0] != '\0' && !mirror_is_whole(directory, manifest);
}

static json_t *describe(const char *directory, const struct manifest *manifest)
{
    return json_pack("{si sI si sI sI ss ss sb}", "generation", manifest->job.generation, "created",
                     (json_int_t)manifest->created, "ranks", manifest->job.size, "bytes",
                     (json_int_t)total_bytes(manifest), "new_bytes", (json_int_t)new_bytes(manifest), "name",
                     manifest->job.name, "command", manifest->command, "is_flushed",
                     !is_on_its_way(directory, manifest));
}

/* A running job prunes its directory while we read it, and what has gone is not damaged. */
static bool was_pruned(const char *directory, uint32_t generation)
{
    return !store_has(directory, generation);
}

static int list(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, HELP_OPTION, {0}};
    bool as_json = false;
    while (next_option(argc, argv, "", options) != -1)
        as_json = true;
    const char *directory = only_operand(argc, argv, "directory", false);
    struct reason why;
    uint32_t *generations;
    ssize_t count = store_list(directory, &generations, &why);
    if (count < 0)
        return complain(1, "%s", why.text);
    if (!as_json && count == 0)
        puts("no checkpoint");
    else if (!as_json)
        printf("%-12s%-21s%-7s%-12s%-12s%-16s%s\n", "GENERATION", "CREATED", "RANKS", "SIZE", "NEW", "JOB",
               "COMMAND");
    json_t *described = as_json ? json_array() : NULL;
    int status = 0;
    for (ssize_t i = 0; i < count; i++) {
        struct manifest manifest;
        if (store_read_manifest(directory, generations[i], &manifest, &why) < 0) {
            if (!was_pruned(directory, generations[i]))
                status = complain(1, "checkpoint %u cannot be used: %s", generations[i], why.text);
            continue;
        }
        if (as_json)
            json_array_append_new(described, describe(directory, &manifest));
        else
            print_row(&manifest);
        manifest_free(&manifest);
    }
    if (as_json)
        print_json(json_pack("{so}", "generations", described));
    free(generations);
    return status;
}

static uint64_t bytes_read, bytes_to_read;

static void on_progress(uint64_t bytes)
{
    bytes_read += bytes;
    progress_show("verifying", bytes_read, bytes_to_read);
}

static int verify_generation(const char *directory, uint32_t generation)
{
    static struct verification verification = {.on_progress = on_progress};
    struct reason why;
    struct manifest manifest = {0};
    int error = store_read_manifest(directory, generation, &manifest, &why);
    if (error == 0 && is_on_its_way(directory, &manifest)) {
        manifest_free(&manifest);
        return complain(!store_is_in_use(directory),
                        "checkpoint %u cannot be verified: some of it is only under %s on the job's hosts, "
                        "from where the job or a restart copies it",
                        generation, manifest.copies_root);
    }
    bytes_to_read = bytes_read + (bytes_read == 0 ? total_bytes : new_bytes)(&manifest);
    if (error == 0 && (error = verify_files(directory, &manifest, &why)) == 0)
        error = verify_chunks(&verification, directory, &manifest, &why);
    progress_clear();
    char size[16];
    if (error == 0)
        printf("checkpoint %u is whole: %u ranks, %s\n", generation, manifest.job.size,
               format_bytes(total_bytes(&manifest), size));
    manifest_free(&manifest);
    return error == 0 || was_pruned(directory, generation)
               ? 0
               : complain(1, "checkpoint %u cannot be used: %s", generation, why.text);
}

static int verify(int argc, char **argv)
{
    static const struct option options[] = {{"generation", required_argument, NULL, 'g'}, HELP_OPTION, {0}};
    uint32_t wanted = 0;
    while (next_option(argc, argv, "", options) != -1)
        wanted = number_option("--generation", 1, INT32_MAX);
    const char *directory = only_operand(argc, argv, "directory", false);
    struct reason why;
    uint32_t *generations;
    ssize_t count = store_list(directory, &generations, &why);
    int status = 0;
    if (count <= 0)
        status = count < 0 ? complain(1, "%s", why.text) : complain(1, "%s holds no checkpoint", directory);
    else if (wanted != 0 && !store_has(directory, wanted))
        status = complain(1, "%s has no checkpoint %u", directory, wanted);
    for (ssize_t i = 0; i < count; i++)
        if (wanted == 0 || generations[i] == wanted)
            status |= verify_generation(directory, generations[i]);
    free(generations);
    return status;
}

const struct command list_command = {
    "list",
    "list the checkpoints in a directory",
    "Usage: belay list DIR [--json]\n"
    "\n"
    "Lists the committed checkpoints in DIR, oldest first. SIZE is all that one needs, and NEW\n"
    "is what it added to those before it.\n"
    "\n"
    "Exit status: 0; 1 if the directory or a manifest cannot be read; 2 for a bad command line.\n"
    "\n"
    "Example: belay list ck\n",
    list,
};

const struct command verify_command = {
    "verify",
    "check every byte of the checkpoints in a directory",
    "Usage: belay verify DIR [--generation G]\n"
    "\n"
    "Reads each checkpoint in DIR, or one, against its checksums, and names any file that is damaged.\n"
    "\n"
    "Exit status: 0; 1 if a checkpoint is damaged or there is none; 2 for a bad command line.\n"
    "\n"
    "Example: belay verify ck\n",
    verify,
};
