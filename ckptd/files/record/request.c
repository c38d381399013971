/* What the recorder does about each kind of change. */
#include "ckptd/files/record/batches.h"
#include "ckptd/files/record/contents.h"
#include "ckptd/files/record/file_systems.h"
#include "ckptd/files/record/names.h"
#include "ckptd/files/record/scratch_paths.h"
#include "ckptd/files/record/uses.h"
#include "proto/base/futex.h"

#include <errno.h>

static _Atomic uint32_t is_frozen;

void recorder_freeze(bool freezes)
{
    futex_store_and_wake(&is_frozen, freezes);
}

static bool only_reads(const struct change *change)
{
    return change->kind == CHANGE_READ || (change->kind == CHANGE_MAP && !(change->flags & CHANGE_WRITES)) ||
           (change->kind == CHANGE_OPEN &&
            !(change->flags & (CHANGE_WRITES | CHANGE_CREATES | CHANGE_TRUNCATES)));
}

/* Whether the call will fail, or leave every file as it is. */
static bool is_harmless(const struct change *change, const struct place places[2])
{
    mode_t mode = places[0].file.state.mode, other = change->name_count == 2 ? places[1].file.state.mode : 0;
    switch (change->kind) {
    case CHANGE_OPEN:
        return mode == 0 ? !(change->flags & CHANGE_CREATES)
                         : !S_ISREG(mode) || change->flags & CHANGE_EXCLUSIVE;
    case CHANGE_MAKE:
        return mode != 0;
    case CHANGE_REMOVE:
        return mode == 0 || S_ISDIR(mode) != !!(change->flags & CHANGE_OF_DIRECTORY);
    case CHANGE_LINK:
        return other != 0 || places[1].kind == PLACE_IGNORED;
    case CHANGE_RENAME:
        return mode == 0 || !places[1].name || places[0].parent.device != places[1].parent.device ||
               is_same_file(&places[0].file, &places[1].file) ||
               (change->flags & CHANGE_EXCHANGES
                    ? other == 0
                    : other != 0 && (change->flags & CHANGE_EXCLUSIVE || S_ISDIR(mode) != S_ISDIR(other)));
    case CHANGE_ATTRIBUTES:
        return (!S_ISREG(mode) && !S_ISDIR(mode)) || places[0].file.state.links == 0;
    default:
        return !S_ISREG(mode) || places[0].file.state.links == 0;
    }
}

static void note_place(const struct change *change, const struct place places[2])
{
    const struct place *last = &places[change->name_count - 1];
    bool is_tree = change->kind == CHANGE_RENAME ? S_ISDIR(places[0].file.state.mode)
                                                 : change->flags & CHANGE_OF_DIRECTORY;
    if (last->kind == PLACE_SHARED)
        file_systems_note(last);
    else if (last->kind == PLACE_SCRATCH && change->kind == CHANGE_REMOVE && !is_tree)
        scratch_release(last->path);
    else if (last->kind == PLACE_SCRATCH && change->kind != CHANGE_REMOVE && !last->is_detached)
        scratch_claim(last->path, is_tree);
    if (change->flags & CHANGE_EXCHANGES && places[0].kind == PLACE_SCRATCH)
        scratch_claim(places[0].path, S_ISDIR(places[1].file.state.mode));
}

static int make_file(const struct request *request, const struct place *place, struct reason *why)
{
    int error = names_make(request, place, why);
    if (error == 0 && names_count_new_file(place))
        batches_open(request, place);
    return error;
}

static int record(const struct request *request, const struct place places[2], struct watch_grant *grant,
                  struct reason *why)
{
    const struct change *change = &request->change;
    switch (change->kind) {
    case CHANGE_OPEN:
        if (places[0].file.state.mode == 0)
            return make_file(request, places, why);
        if (change->flags & CHANGE_TRUNCATES)
            return contents_change(request, places, grant, why);
        /* A scratch file is the job's from here on, which is safe only once it has been copied. */
        return places[0].kind == PLACE_SCRATCH ? contents_track(request, places, &(struct tracked *){0}, why)
                                               : 0;
    case CHANGE_MAKE:
        return names_make(request, places, why);
    case CHANGE_REMOVE:
        return names_remove(request, places, why);
    case CHANGE_LINK:
        /* Writes to it have gone unwatched while it had no name. */
        if (recorder.setup.board && places[0].file.state.links == 0)
            recorder.setup.board->desks[request->rank - recorder.setup.board->first_rank].stamp++;
        return names_link(request, places, grant, why);
    case CHANGE_RENAME:
        return names_rename(request, places, grant, why);
    default:
        return contents_change(request, places, grant, why);
    }
}

static bool any_is(const struct change *change, const struct place places[2], enum place_kind kind)
{
    return places[0].kind == kind || places[change->name_count - 1].kind == kind;
}

static bool waits_for_thaw(const struct change *change, const struct place places[2])
{
    bool takes_a_name = change->kind == CHANGE_REMOVE || change->kind == CHANGE_RENAME;
    return (!only_reads(change) && any_is(change, places, PLACE_SCRATCH)) ||
           (takes_a_name && any_is(change, places, PLACE_SHARED));
}

/* Devices, pipes and sockets hold nothing that a replay could find changed. */
static bool looks_at(const struct change *change, const struct place *place)
{
    mode_t mode = place->file.state.mode;
    return (mode == 0 || S_ISREG(mode) || S_ISDIR(mode)) &&
           (only_reads(change) || (change->kind == CHANGE_OPEN && !(change->flags & CHANGE_EXCLUSIVE)));
}

static int note_found(const struct request *request, const struct place places[2], struct watch_grant *grant,
                      struct reason *why)
{
    const struct change *change = &request->change;
    const struct place *last = &places[change->name_count - 1];
    bool changes = !only_reads(change) && !is_harmless(change, places);
    if (changes && any_is(change, places, PLACE_FORMER))
        return fail(why, -EROFS,
                    "it is in the directory that the job's was copied or moved from, and was reached by a "
                    "symbolic link or without libc");
    if (changes && (place_outlasts_log(places) || place_outlasts_log(last)))
        return fail(
            why, -EROFS,
            "it is on a network file system, and with a bucket the undo log is on this host alone; give a "
            "--dir on that file system, or set XDG_STATE_HOME to a directory there");
    int error = changes ? batches_make_way(change, places, why) : 0;
    if (changes)
        note_place(change, places);
    if (!recorder.log) {
        bool is_known = last->kind == PLACE_SCRATCH ? scratch_is_in_tree(last->path) : changes;
        /* Not after a symbolic link, which says nothing of its own directory. */
        if (is_known && !last->has_followed)
            grant->verdict = VERDICT_UNWATCHED;
        return 0;
    }
    for (unsigned i = 0; i < change->name_count && error == 0; i++)
        if (places[i].kind != PLACE_IGNORED && !places[i].is_detached &&
            (changes || looks_at(change, &places[i])))
            error = uses_note(request, &places[i], why);
    return error < 0 || !changes ? error : record(request, places, grant, why);
}

static int find_places(const struct request *request, struct place places[2])
{
    const struct change *change = &request->change;
    int error = place_find(request->finder, request->thread, request->paths[0],
                           change->flags & CHANGE_FOLLOWS, &places[0]);
    return error < 0 || change->name_count == 1
               ? error
               : place_find(request->finder, request->thread, request->paths[1], false, &places[1]);
}

int recorder_note(const struct request *request, struct watch_grant *grant, struct reason *why)
{
    const struct change *change = &request->change;
    struct place places[2];
    *grant = (struct watch_grant){VERDICT_GO, .account = WATCH_NO_ACCOUNT};
    /* With the lock, or another rank's change could come between the look and the record. */
    pthread_mutex_lock(&recorder.lock);
    int error;
    while ((error = find_places(request, places)) == 0 && is_frozen && waits_for_thaw(change, places)) {
        pthread_mutex_unlock(&recorder.lock);
        futex_wait(&is_frozen, true, FUTEX_FOREVER);
        pthread_mutex_lock(&recorder.lock);
    }
    if (request->has_made_it)
        places[0].file = (struct file_facts){0};
    bool is_ignored =
        error == 0 && places[0].kind == PLACE_IGNORED && places[change->name_count - 1].kind == PLACE_IGNORED;
    if (error == 0 && (is_ignored || places[0].file.state.links == 0) && change->fd >= 0 && recorder.log)
        grant->verdict = VERDICT_UNWATCHED;
    if (error == 0 && !is_ignored && (error = note_found(request, places, grant, why)) < 0)
        fail(why, error, "%s cannot be changed safely: %.768s", places[places[0].kind == PLACE_IGNORED].path,
             why->text);
    else if (error < 0)
        error = -ESRCH;
    pthread_mutex_unlock(&recorder.lock);
    if (error != -ESRCH || thread_is_dying(request->thread))
        return error == -ESRCH ? 0 : error;
    struct reason gap;
    fail(&gap, 0, "changed a file from a process (%d) that belay-ckptd may not look into", request->thread);
    return recorder_note_gap(gap.text, why);
}
