#include "ckptd/store/deposit.h"

#include "ckptd/store/mirror.h"
#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Images that are stored at once. It bounds ckptd's memory. */
#define TURNS 16

void deposit_init(struct deposit *deposit)
{
    pthread_mutex_init(&deposit->opening, NULL);
    deposit->pack.file.fd = -1;
    sem_init(&deposit->turns, 0, TURNS);
}

/* A base that cannot be read is no loss but of room. */
static void build_on_base(struct deposit *deposit)
{
    const struct manifest *manifest = deposit->base;
    struct reason ignored;
    if (!manifest || manifest->part_count == 0 || manifest->job.generation >= deposit->generation)
        return;
    /* After a restart, a node's own disk has no recipes. */
    struct manifest_part *recipes = manifest->parts;
    char name[PART_NAME_MAX];
    part_name(name, RECIPES_SUFFIX, deposit->first_rank, deposit->end_rank);
    while (recipes < manifest->parts + manifest->part_count && strcmp(recipes->name, name) != 0)
        recipes++;
    const char *directory = recipes < manifest->parts + manifest->part_count &&
                                    mirror_has(deposit->directory, manifest->job.generation, recipes)
                                ? deposit->directory
                                : deposit->job_directory;
    struct recipes base = {directory, manifest, deposit->first_rank, .end_rank = deposit->end_rank};
    struct scratch_sets scratch = {directory, manifest, deposit->first_rank, deposit->end_rank,
                                   .takes_near_alone = true};
    scratch_load(&scratch, &ignored);
    if (recipes_load(&base, &ignored) == 0)
        pack_writer_build_on(&deposit->pack, &base, &scratch,
                             (const char *[]){deposit->directory, deposit->job_directory});
    scratch_free(&scratch);
    recipes_free(&base);
}

int deposit_open(struct deposit *deposit, struct reason *why)
{
    pthread_mutex_lock(&deposit->opening);
    struct pack_id id = {deposit->generation, deposit->first_rank};
    if (!deposit->is_open &&
        (deposit->error = store_make_room(deposit->directory, id.generation, &deposit->why)) == 0 &&
        (deposit->error = pack_writer_open(&deposit->pack, deposit->directory, id, &deposit->why)) == 0)
        build_on_base(deposit);
    deposit->is_open = true;
    pthread_mutex_unlock(&deposit->opening);
    return fail(why, deposit->error, "%s", deposit->why.text);
}

static int write_recipes(struct deposit *deposit, struct reason *why)
{
    uint32_t count = deposit->end_rank - deposit->first_rank;
    struct recipes_header header = {RECIPES_MAGIC, RECIPES_VERSION, deposit->first_rank, deposit->end_rank,
                                    0};
    size_t piece_count = 2 + 2 * (size_t)count + deposit->sink_count;
    struct iovec *pieces = calloc(piece_count, sizeof(*pieces) + sizeof(uint64_t));
    if (!pieces)
        return fail(why, -ENOMEM, "out of memory");
    uint64_t *lengths = (uint64_t *)(pieces + piece_count);
    struct iovec *next = pieces;
    *next++ = (struct iovec){&header, sizeof(header)};
    *next++ = (struct iovec){lengths, count * sizeof(*lengths)};
    const struct image_sink *sink = deposit->sinks;
    for (struct saved_tree *tree = deposit->trees; tree < deposit->trees + count; tree++, lengths++) {
        *next++ = (struct iovec){&tree->header, sizeof(tree->header)};
        *next++ = (struct iovec){tree->members, tree->header.count * sizeof(*tree->members)};
        *lengths = next[-2].iov_len + next[-1].iov_len;
        for (struct tree_member *member = tree->members; member < tree->members + tree->header.count;
             member++) {
            if (member->kind == MEMBER_ZOMBIE)
                continue;
            *next++ = (struct iovec){sink->recipe, member->recipe_bytes = sink->recipe_bytes};
            *lengths += sink++->recipe_bytes;
        }
    }
    char name[PART_NAME_MAX];
    part_name(name, RECIPES_SUFFIX, deposit->first_rank, deposit->end_rank);
    int error = part_write(deposit->directory, deposit->generation, name, pieces, piece_count,
                           &deposit->parts[deposit->part_count++], why);
    free(pieces);
    return error;
}

int deposit_store_scratch(struct deposit *deposit, const struct scratch_path *paths, size_t count,
                          uint64_t host, struct reason *why)
{
    struct scratch_saving saving = {&deposit->pack,
                                    deposit->directory,
                                    deposit->generation,
                                    deposit->first_rank,
                                    deposit->end_rank,
                                    host,
                                    deposit->sinks->bytes_stored};
    return count == 0 ? 0 : scratch_save(&saving, paths, count, &deposit->parts[deposit->part_count++], why);
}

int deposit_store(struct deposit *deposit, struct image_sink *sink)
{
    int error = image_sink_begin(sink);
    if (error == 0 && (error = deposit_open(deposit, &sink->why)) == 0 &&
        ++deposit->begun == deposit->sink_count)
        error = deposit->on_prologues(deposit, &sink->why);
    if (error == 0) {
        TEMP_FAILURE_RETRY(sem_wait(&deposit->turns));
        if (deposit->take_memory &&
            (error = deposit->take_memory((uint32_t)(sink - deposit->sinks), sink)) == 0)
            error = image_sink_store(sink, NULL);
        else if (error == 0)
            error = image_sink_store(sink, &deposit->pack);
        sem_post(&deposit->turns);
    }
    close_fd(&sink->pipe);
    if (error < 0 || (error = image_sink_sync_files(sink)) < 0 || ++deposit->stored < deposit->sink_count)
        return error;
    int packs = pack_writer_seal(&deposit->pack, deposit->parts + deposit->part_count, &sink->why);
    if (packs < 0)
        return packs;
    deposit->part_count += (size_t)packs;
    return write_recipes(deposit, &sink->why);
}

void deposit_free(struct deposit *deposit)
{
    if (deposit->is_open)
        pack_writer_close(&deposit->pack);
    for (uint32_t i = 0; i < deposit->sink_count; i++)
        image_sink_free(&deposit->sinks[i]);
}
