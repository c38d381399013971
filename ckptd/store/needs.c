#include "ckptd/store/needs.h"

#include "ckptd/store/packs.h"

#include <string.h>

int needs_visit(const struct recipes *recipes, const struct scratch_sets *scratch,
                int (*visit)(const struct chunk *chunk, void *context), void *context)
{
    struct recipe_entry entry;
    int error = 0;
    RECIPES_FOR_EACH (recipe, recipes)
        for (uint64_t cursor = 0; error == 0 && recipe_next(recipe, &cursor, &entry);)
            error = entry.record.type == IMAGE_CHUNK ? visit(&entry.chunk, context) : 0;
    for (size_t file = 0; file < scratch->count; file++)
        for (uint64_t i = 0;
             scratch->files[file].is_near && i < scratch->files[file].record->chunk_count && error == 0; i++)
            error = visit(&scratch->files[file].chunks[i].chunk, context);
    return error;
}

int needs_load_and_visit(const char *directory, const struct manifest *manifest, uint32_t first_rank,
                         uint32_t end_rank, int (*visit)(const struct chunk *chunk, void *context),
                         void *context, struct reason *why)
{
    struct recipes recipes = {directory, manifest, first_rank, .end_rank = end_rank};
    struct scratch_sets scratch = {directory, manifest, first_rank, end_rank, .takes_near_alone = true};
    int error = recipes_load(&recipes, why);
    if (error == 0 && (error = scratch_load(&scratch, why)) == 0)
        error = needs_visit(&recipes, &scratch, visit, context);
    scratch_free(&scratch);
    recipes_free(&recipes);
    return error;
}

struct search {
    const struct manifest *manifest;
    bool *is_needed;
    size_t last; /* chunks come in runs of one pack */
};

static int note_pack(const struct chunk *chunk, void *context)
{
    struct search *search = context;
    const struct manifest *manifest = search->manifest;
    char name[PART_NAME_MAX];
    pack_name(name, chunk->pack);
    for (size_t turn = 0;
         turn < manifest->part_count && strcmp(manifest->parts[search->last].name, name) != 0; turn++)
        search->last = (search->last + 1) % manifest->part_count;
    search->is_needed[search->last] = true;
    return 0;
}

int needs_find_packs(const char *directory, const struct manifest *manifest, uint32_t first_rank,
                     uint32_t end_rank, bool *is_needed, struct reason *why)
{
    memset(is_needed, 0, manifest->part_count * sizeof(*is_needed));
    return needs_load_and_visit(directory, manifest, first_rank, end_rank, note_pack,
                                &(struct search){manifest, is_needed, 0}, why);
}
