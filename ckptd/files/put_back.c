#include "ckptd/files/put_back.h"

#include "ckptd/files/disk.h"
#include "ckptd/files/record/scratch_paths.h"
#include "ckptd/store/pack_reader.h"
#include "ckptd/store/store.h"

#include <errno.h>

#define OBJECTIONS_NAMED 3

static int read_logs(struct put_back *put_back, struct reason *why)
{
    const struct job_site *site = put_back->site;
    const struct manifest *manifest = put_back->manifest;
    bool is_replay = put_back->purpose == FOR_REPLAY;
    struct undo_query query = {
        site->files.directory,
        {manifest ? manifest->files.start : 0, manifest ? manifest->files.epoch : 0},
        manifest ? manifest->job.generation : 0,
        &site->files.homes,
        site->files.home,
        site->home_depth,
        put_back->first_rank,
        put_back->end_rank,
        put_back->checks_data,
        is_replay || put_back->purpose == FOR_LOGS_ONLY,
        put_back->survey,
        put_back->surveyed,
    };
    put_back->request = (struct plan_request){
        this_disk(),
        {&put_back->entries, is_replay ? sharing_is_ranks_own : NULL, .filter = &put_back->sharing},
        &site->files.homes,
        put_back->recipes,
        manifest ? &put_back->scratch : NULL,
        query.from,
        manifest && generation_is_old(manifest),
        is_replay,
        put_back->purpose != FOR_INQUIRY,
        site->original[0] != '\0' && !is_replay ? site->original : NULL,
        site->has_moved ? site->files.homes.root : NULL,
        site->is_original_busy,
        put_back->doubts,
    };
    put_back->sharing.rank = put_back->first_rank;
    put_back->entries = (struct undo_entries){0};
    return put_back->purpose == FOR_MOVE ? 0 : undo_read(&query, &put_back->entries, why);
}

int put_back_review(struct put_back *put_back, struct reason *why)
{
    int error = read_logs(put_back, why);
    return error < 0 ? error : sharing_judge(&put_back->sharing, &put_back->request, why);
}

static int check_scratch_chunks(const struct put_back *put_back, struct reason *why)
{
    const struct plan *plan = &put_back->plan;
    struct pack_reader *reader = checked(pack_reader_new(put_back->site->files.directory));
    int error = 0;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count && error == 0; step++)
        error = step->kind == STEP_SCRATCH ? scratch_write(step->scratch, reader, -1, why) : 0;
    pack_reader_free(reader);
    return error;
}

static int refuse(const struct put_back *put_back, struct reason *why)
{
    const struct plan *plan = &put_back->plan;
    fail(why, 0, "%s", plan->objections[0]);
    size_t named = 1;
    for (; named < min_u64(plan->objection_count, OBJECTIONS_NAMED) && strlen(why->text) < REASON_MAX / 3;
         named++)
        fail(why, 0, "%s; %s", why->text, plan->objections[named]);
    if (named < plan->objection_count)
        fail(why, 0, "%s; and %zu more that --dry-run shows", why->text, plan->objection_count - named);
    return fail(why, -ESTALE, "%s%s", why->text,
                put_back->purpose == FOR_REPLAY || put_back->purpose == FOR_MOVE
                    ? ""
                    : "; --force goes on all the same");
}

int put_back_plan(struct put_back *put_back, struct reason *why)
{
    int error = put_back->purpose == FOR_REPLAY ? put_back_review(put_back, why) : read_logs(put_back, why);
    if (error < 0 || put_back->purpose == FOR_LOGS_ONLY)
        return error;
    put_back->scratch = (struct scratch_sets){put_back->site->files.directory, put_back->manifest,
                                              put_back->first_rank, .end_rank = put_back->end_rank};
    put_back->scratch.takes_near_alone =
        put_back->purpose == FOR_REPLAY && store_bucket_of(put_back->scratch.directory);
    if (put_back->manifest && (error = scratch_load(&put_back->scratch, why)) < 0)
        return error;
    struct plan *plan = &put_back->plan;
    plan_make(&put_back->request, plan);
    if (plan->obstacle)
        return fail(why, -EIO, "%s", plan->obstacle);
    if (plan->objection_count > 0 && !put_back->is_forced)
        return refuse(put_back, why);
    return put_back->checks_data && put_back->purpose != FOR_INQUIRY ? check_scratch_chunks(put_back, why)
                                                                     : 0;
}

int put_back_apply(struct put_back *put_back, const struct applying *applying, void (*warn)(const char *text),
                   struct reason *why)
{
    char room[PATH_MAX];
    const struct scratch_sets *sets = &put_back->scratch;
    for (size_t i = 0; i < sets->count && put_back->purpose != FOR_REPLAY; i++)
        if (sets->files[i].is_near)
            scratch_adopt(homes_translate(put_back->request.homes, sets->files[i].path, room),
                          sets->files[i].record->flags);
    int error = plan_apply(&put_back->plan, applying, why);
    if (error < 0 || !put_back->request.is_old || put_back->purpose == FOR_REPLAY)
        return error;
    struct plan old;
    struct applying all = *applying;
    all.takes_shared = true;
    plan_make_from_images(&put_back->request, &old);
    for (size_t i = 0; i < old.objection_count; i++)
        warn(arena_print(&old.arena, "warning: %s", old.objections[i]));
    error = plan_apply(&old, &all, why);
    plan_free(&old);
    return error;
}

void put_back_free(struct put_back *put_back)
{
    plan_free(&put_back->plan);
    sharing_free(&put_back->sharing);
    scratch_free(&put_back->scratch);
    undo_entries_free(&put_back->entries);
}
