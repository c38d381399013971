#include "ckptd/files/plan/sightings.h"

#include "proto/base/clock.h"

#include <stdlib.h>

/* For the clocks of different machines, and for what a file system had yet to write when its node died. */
#define HEARTBEAT_SLACK (60 * SECOND)
#define BURST_SLACK (5 * SECOND)

static struct key key_of(const struct file_facts *facts, uint64_t room[2])
{
    room[0] = facts->device;
    room[1] = facts->state.identity;
    return (struct key){room, 2 * sizeof(*room)};
}

struct sighting *sighting_of(const struct plan *plan, const struct file_facts *facts)
{
    return S_ISREG(facts->state.mode) ? map_find(&plan->sightings, key_of(facts, (uint64_t[2]){0})) : NULL;
}

static struct file_facts find_in_tree(const struct plan *plan, const struct undo_entry *file)
{
    struct file_facts facts;
    plan->request.disk->look(file->path, &facts);
    return facts.state.identity == file->record.state.identity ? facts : (struct file_facts){0};
}

static struct file_facts locate(struct plan *plan, const struct object *object)
{
    if (object->loss)
        return object->loss->second ? plan_look(plan, object->loss->second) : (struct file_facts){0};
    if (!object->slot) /* in a scratch tree */
        return object->tracks && object->tracks->file->record.flags & UNDO_SCRATCH
                   ? find_in_tree(plan, object->tracks->file)
                   : (struct file_facts){0};
    return object->slot->current == object ? object->slot->disk : (struct file_facts){0};
}

/* A file is known by these wherever it has been renamed or copied to. */
struct trace {
    uint64_t size;
    int64_t modified_ns;
};

struct unsure {
    int64_t until;
    uint32_t start;
};

static void add_trace(struct plan *plan, const struct file_state *state)
{
    map_enter(&plan->traces.seen, KEY_OF(((struct trace){state->size, state->modified_ns})), 0);
    /* As tar leaves it. */
    map_enter(&plan->traces.seen, KEY_OF(((struct trace){state->size, state->modified_ns / SECOND * SECOND})),
              0);
}

/* Of a file that was never seen at rest, it is only known until when the job can have written it. */
static void add_traces(struct plan *plan, const struct track *track)
{
    const struct read_log *log = track->file->log;
    int64_t until = log->modified_ns + HEARTBEAT_SLACK;
    if (track->seen)
        add_trace(plan, &track->seen->record.state);
    if (track->seen && !track->is_open && !(track->seen->record.flags & UNDO_LOST)) {
        /* Another node's may still be unsure, but not an earlier start's. */
        const struct unsure *known =
            map_find(&plan->traces.unsure, KEY_OF(track->file->record.state.identity));
        if (known && known->start < log->origin.position.start)
            map_remove(&plan->traces.unsure, KEY_OF(track->file->record.state.identity));
        return;
    }
    struct unsure *unsure =
        map_enter(&plan->traces.unsure, KEY_OF(track->file->record.state.identity), sizeof(*unsure));
    *unsure = (struct unsure){unsure->until > until ? unsure->until : until, log->origin.position.start};
    if (plan->request.own_root && !(track->is_open && log->is_ended) && until > plan->traces.any_unsure_until)
        plan->traces.any_unsure_until = until; /* a copy's files have other identities */
}

void sightings_make(struct plan *plan)
{
    const struct history *history = &plan->history;
    const struct undo_entries *entries = plan->request.source.entries;
    const struct scratch_sets *scratch = plan->request.scratch;
    for (size_t i = 0; i < entries->count; i++)
        if (entries->list[i]->record.type == UNDO_NAME || entries->list[i]->record.type == UNDO_RETURN)
            add_trace(plan, &entries->list[i]->record.state);
    for (size_t i = 0; scratch && i < scratch->count; i++)
        add_trace(plan, &(struct file_state){.size = scratch->files[i].record->size,
                                             .modified_ns = scratch->files[i].record->modified_ns});
    for (size_t i = 0; i < history->object_count; i++) {
        struct object *object = history->objects[i];
        struct file_facts facts = locate(plan, object);
        if (!S_ISREG(facts.state.mode))
            continue;
        struct sighting *sighting = object->sighting =
            map_enter(&plan->sightings, key_of(&facts, (uint64_t[2]){0}), sizeof(*sighting));
        sighting->facts = facts;
        if (object->loss)
            ARRAY_ADD(sighting->losses, sighting->loss_count) = object->loss;
    }
    for (size_t i = 0; i < history->track_count; i++) {
        struct sighting *sighting = history->tracks[i]->object->sighting;
        const struct undo_entry *file = history->tracks[i]->file;
        add_traces(plan, history->tracks[i]);
        map_enter(&plan->traces.changed, KEY_OF(file->record.state.identity), 0);
        if (sighting)
            ARRAY_ADD(sighting->tracks, sighting->track_count) = history->tracks[i];
        else if (file->log->origin.end_rank - file->log->origin.first_rank < file->log->origin.job_size)
            map_enter(&plan->traces.unplaced, KEY_OF(file->record.state.identity), 0);
    }
}

static void free_sighting(const void *key, void *value, void *unused)
{
    (void)key, (void)unused;
    struct sighting *sighting = value;
    free(sighting->tracks);
    free(sighting->losses);
}

void sightings_free(struct plan *plan)
{
    map_visit(&plan->sightings, free_sighting, NULL);
    map_clear(&plan->sightings);
    map_clear(&plan->traces.seen);
    map_clear(&plan->traces.unsure);
    map_clear(&plan->traces.unplaced);
    map_clear(&plan->traces.changed);
}

const struct undo_entry *sighting_oldest(const struct sighting *sighting)
{
    const struct undo_entry *oldest = sighting->track_count > 0 ? sighting->tracks[0]->file : NULL;
    for (size_t i = 0; i < sighting->loss_count; i++)
        if (!oldest || sighting->losses[i]->order < oldest->order)
            oldest = sighting->losses[i];
    return oldest;
}

bool sighting_is_mapped(const struct sighting *sighting)
{
    for (size_t i = 0; sighting && i < sighting->track_count; i++)
        if (sighting->tracks[i]->is_mapped)
            return true;
    return false;
}

/* A start that has superseded a log has seen to its shared files, but it may have been on other hosts. */
bool may_have_lost_records(const struct plan *plan, const struct file_facts *facts, bool is_scratch)
{
    const struct undo_entries *entries = plan->request.source.entries;
    for (const struct read_log *log = entries->logs; log < entries->logs + entries->log_count; log++)
        if (log->torn_at_ns != 0 && (!log->is_superseded || (is_scratch && log->is_from_here)) &&
            facts->owner == plan->request.disk->user &&
            (llabs(facts->state.modified_ns - log->torn_at_ns) < BURST_SLACK ||
             llabs(facts->changed_ns - log->torn_at_ns) < BURST_SLACK))
            return true;
    return false;
}

static uint64_t size_left_by(const struct track *track)
{
    return track->is_open || !track->seen || track->seen->record.flags & UNDO_LOST
               ? UINT64_MAX
               : track->seen->record.state.size;
}

/* One node at a time has written it, and each has checked its own sums. In a scratch tree, what was done to
 * it under other names is not known. */
static bool has_grown_between(struct track *const *tracks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tracks[i]->has_had_others || (i > 0 && tracks[i]->object->slot &&
                                          tracks[i]->file->record.state.size > size_left_by(tracks[i - 1])))
            return true;
    return false;
}

static bool has_outgrown_sums(struct track *const *tracks, size_t count)
{
    uint64_t reach = 0, appended = 0, longest = 0;
    for (size_t i = 0; i < count; i++) {
        if (size_left_by(tracks[i]) == UINT64_MAX)
            return false;
        const struct undo_record *seen = &tracks[i]->seen->record;
        reach = max_u64(reach, max_u64(seen->added.reach, tracks[0]->file->record.state.size));
        appended += seen->added.appended;
        longest = max_u64(longest, seen->state.size);
    }
    return longest > reach + appended;
}

static bool has_grown_by_others(const struct sighting *sighting)
{
    struct track *const *tracks = sighting->tracks, *const *end = tracks + sighting->track_count;
    while (tracks < end && (*tracks)->file->log->is_superseded)
        tracks++;
    bool is_shared = false;
    for (struct track *const *track = tracks; track + 1 < end; track++) {
        const struct undo_origin *a = &track[0]->file->log->origin, *b = &track[1]->file->log->origin;
        is_shared |= a->position.start == b->position.start && a->first_rank != b->first_rank;
    }
    return (is_shared ? has_outgrown_sums : has_grown_between)(tracks, (size_t)(end - tracks));
}

bool file_is_the_jobs(const struct plan *plan, const struct file_facts *facts, bool is_scratch)
{
    const struct sighting *sighting = sighting_of(plan, facts);
    const struct file_state *now = &facts->state;
    /* Its sums are not all there if another node has made it under a name that it has since left. */
    if (sighting && !map_find(&plan->traces.unplaced, KEY_OF(now->identity)) && has_grown_by_others(sighting))
        return false;
    /* Once it has lost its name, nothing looks at it while the job goes on writing through its mapping. */
    if (sighting && sighting->loss_count > 0 && sighting_is_mapped(sighting))
        return true;
    const struct unsure *unsure = map_find(&plan->traces.unsure, KEY_OF(now->identity));
    return map_find(&plan->traces.seen, KEY_OF(((struct trace){now->size, now->modified_ns}))) ||
           now->modified_ns <= (unsure ? unsure->until : plan->traces.any_unsure_until) ||
           may_have_lost_records(plan, facts, is_scratch);
}
