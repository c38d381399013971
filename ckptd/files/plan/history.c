#include "ckptd/files/plan/history.h"

#include <stdlib.h>

struct folding {
    const struct history_source *source;
    struct history *history;
    struct map tracks;   /* by log and number */
    struct map kept;     /* objects that a link keeps: see struct kept_key */
    struct map outcomes; /* by id */
};

struct slot *history_add_slot(struct history *history, struct folder *parent, const char *name)
{
    struct slot **slot = map_enter(&parent->slots, text_key(name), sizeof(void *));
    if (!*slot) {
        *slot = ARRAY_ADD(history->slots, history->slot_count) =
            arena_allocate(&history->arena, sizeof(**slot));
        (*slot)->parent = parent;
        (*slot)->name = arena_print(&history->arena, "%s", name);
    }
    return *slot;
}

struct folder *history_folder_at(struct history *history, struct slot *slot)
{
    if (slot->folder)
        return slot->folder;
    struct folder *folder = ARRAY_ADD(history->folders, history->folder_count) =
        arena_allocate(&history->arena, sizeof(*folder));
    folder->origin = folder->now = slot;
    folder->is_new = slot->first || slot->original_folder || slot->parent->is_new;
    slot->original_folder = folder->is_new ? slot->original_folder : folder;
    return slot->folder = folder;
}

/* Gives the next part of a path, and moves past it. */
static bool next_name(const char **path, char name[NAME_MAX + 1])
{
    *path += strspn(*path, "/");
    size_t length = strcspn(*path, "/");
    copy_text(name, min_u64(length, NAME_MAX) + 1, *path);
    *path += length;
    return length > 0;
}

/* A node may not have known yet that another had renamed a directory on the way. */
static struct slot *walk(struct history *history, struct folder *start, const char *path)
{
    struct slot *slot = NULL;
    for (char name[NAME_MAX + 1]; next_name(&path, name);) {
        bool is_stale = slot && !slot->folder && slot->moved_away;
        slot = history_add_slot(history,
                                !slot      ? start
                                : is_stale ? slot->moved_away
                                           : history_folder_at(history, slot),
                                name);
    }
    return slot;
}

/* For a file that has lost its name. Its old directory may be gone too, so this adds nothing to the tree. */
static struct folder *find_parent(struct history *history, const char *path)
{
    struct folder *folder = &history->root;
    for (char name[NAME_MAX + 1]; folder && next_name(&path, name) && *path != '\0';) {
        struct slot **slot = map_find(&folder->slots, text_key(name));
        folder = !slot ? NULL : (*slot)->folder ? (*slot)->folder : (*slot)->moved_away;
    }
    return folder;
}

struct slot *history_find(const struct history *history, const char *path, const char **rest)
{
    const struct folder *folder = &history->root;
    struct slot *last = NULL, **slot;
    *rest = path;
    for (char name[NAME_MAX + 1];
         folder && next_name(&path, name) && (slot = map_find(&folder->slots, text_key(name)));) {
        last = *slot;
        folder = last->original_folder;
        *rest = path;
    }
    return last;
}

const struct slot *history_last_touched(const struct slot *slot)
{
    while (slot && slot->last_start == 0)
        slot = slot->parent->origin;
    return slot;
}

static bool is_in_tree(const struct folding *folding, const struct undo_entry *entry, const char *path)
{
    return path && entry->record.flags & UNDO_SCRATCH &&
           folding->source->enters_tree(path, entry->log, folding->source->context);
}

static struct slot *touch(struct folding *folding, const struct undo_entry *entry, const char *path)
{
    struct history *history = folding->history;
    struct slot *slot =
        path && !is_in_tree(folding, entry, path) ? walk(history, &history->root, path) : NULL;
    if (slot) {
        slot->last_start = entry->log->origin.position.start;
        slot->is_scratch = entry->record.flags & UNDO_SCRATCH;
        slot->is_touched_here |= entry->log->is_from_here;
    }
    return slot;
}

static struct object *add_object(struct history *history, struct slot *slot)
{
    struct object *object = ARRAY_ADD(history->objects, history->object_count) =
        arena_allocate(&history->arena, sizeof(*object));
    object->slot = slot;
    return object;
}

static struct object *current_object(struct history *history, struct slot *slot)
{
    if (!slot->current) {
        slot->current = add_object(history, slot);
        slot->original = slot->first || slot->parent->is_new ? slot->original : slot->current;
    }
    return slot->current;
}

struct object *history_object_at(struct history *history, struct folder *folder, const char *path)
{
    return current_object(history, walk(history, folder, path));
}

static void add_track(struct object *object, struct track *track)
{
    track->object = object;
    track->next = object->tracks;
    object->tracks = track;
}

void history_move_track(struct track *track, struct object *object)
{
    struct object *former = track->object;
    struct track **link = &former->tracks;
    while (*link != track)
        link = &(*link)->next;
    *link = track->next;
    add_track(object, track);
    struct slot *slot = former->tracks || former->loss ? NULL : former->slot;
    if (slot && slot->original == former)
        slot->original = NULL;
    if (slot && slot->current == former)
        slot->current = NULL;
}

/* Identities are good within a start. The directory tells file systems apart. Each is also entered with no
 * directory, since another may come to have the path of its own. */
struct kept_key {
    uint64_t start, identity;
    const struct folder *parent;
};

static struct object **kept_in(struct folding *folding, const struct undo_entry *entry,
                               const struct folder *parent)
{
    struct kept_key key = {entry->log->origin.position.start, entry->record.state.identity, parent};
    return map_enter(&folding->kept, KEY_OF(key), sizeof(void *));
}

static struct object *find_kept(struct folding *folding, const struct undo_entry *entry)
{
    struct object *object = *kept_in(folding, entry, find_parent(folding->history, entry->path));
    return object ? object : *kept_in(folding, entry, NULL);
}

static void note_attributes(struct history *history, struct slot *slot, const struct undo_entry *entry)
{
    struct folder *folder = history_folder_at(history, slot);
    folder->attributes = folder->attributes ? folder->attributes : entry;
}

static void put_folder(struct slot *slot, struct folder *folder)
{
    slot->folder = folder;
    if (folder)
        folder->now = slot;
}

/* A restart has found a scratch place emptied, and fills it from a checkpoint. What it makes is not new. */
static bool is_refilled(const struct folding *folding, const struct undo_entry *entry)
{
    return entry->record.state.mode == 0 && entry->record.flags & UNDO_SCRATCH &&
           entry->log->origin.position.epoch == RESTART_EPOCH &&
           folding->source->is_in_checkpoint(entry->path, folding->source->context);
}

static void on_name(struct folding *folding, const struct undo_entry *entry)
{
    struct slot *slot = touch(folding, entry, entry->path);
    mode_t mode = entry->record.state.mode;
    if (!slot || is_refilled(folding, entry))
        return;
    if (S_ISDIR(mode))
        note_attributes(folding->history, slot, entry);
    struct object *object = S_ISREG(mode) ? current_object(folding->history, slot) : slot->current;
    if (object && !object->loss && S_ISREG(mode))
        object->loss = entry;
    if (S_ISREG(mode) && entry->second && !(entry->record.flags & UNDO_COPIED)) {
        *kept_in(folding, entry, slot->parent) = object;
        *kept_in(folding, entry, NULL) = object;
    }
    slot->first = slot->first ? slot->first : entry;
    slot->departed = S_ISREG(mode) ? object : NULL;
    slot->current = NULL;
    slot->moved_away = NULL;
}

static struct track **track_of(struct folding *folding, const struct undo_entry *entry)
{
    uintptr_t key[] = {(uintptr_t)entry->log, entry->record.file};
    return map_enter(&folding->tracks, KEY_OF(key), sizeof(void *));
}

static void on_file(struct folding *folding, const struct undo_entry *entry)
{
    struct history *history = folding->history;
    bool is_detached = entry->record.state.links == 0 || entry->record.flags & UNDO_DETACHED;
    if (!entry->path)
        return;
    struct slot *slot = is_detached ? NULL : touch(folding, entry, entry->path);
    if (slot && S_ISDIR(entry->record.state.mode))
        note_attributes(history, slot, entry);
    if (!S_ISREG(entry->record.state.mode))
        return;
    /* It may have lost its name between the node's look and its ticket. */
    struct object *object = !slot || slot->departed ? find_kept(folding, entry) : NULL;
    if (!object || (slot && slot->departed != object))
        object = slot ? current_object(history, slot) : add_object(history, NULL);
    struct track *track = ARRAY_ADD(history->tracks, history->track_count) =
        arena_allocate(&history->arena, sizeof(*track));
    *track = (struct track){entry, .is_open = true};
    add_track(object, *track_of(folding, entry) = track);
}

static void on_tracked(struct folding *folding, const struct undo_entry *entry)
{
    struct track *track = *track_of(folding, entry);
    uint16_t flags = entry->record.flags;
    if (!track)
        return;
    track->has_had_others |= flags & UNDO_OTHERS;
    track->is_mapped |= flags & UNDO_MAPPED;
    if (entry->record.type == UNDO_BLOCKS)
        ARRAY_ADD(track->blocks, track->block_count) = entry;
    else if (entry->record.type == UNDO_SEEN && flags & UNDO_QUIET)
        track->seen = entry;
    track->is_open = track->seen != entry;
}

/* A change whose records could not be synced is not made, and is recorded anew. */
static bool was_tried_again(const struct folding *folding, const struct undo_entry *move)
{
    const struct undo_entries *entries = folding->source->entries;
    for (size_t i = entries->count; i-- > 0 && entries->list[i] != move;) {
        const struct undo_entry *later = entries->list[i];
        if (later->record.type == UNDO_MOVE && later->record.rank == move->record.rank &&
            later->log->origin.position.start == move->log->origin.position.start &&
            later->record.state.identity == move->record.state.identity)
            return true;
    }
    return false;
}

static void note_departure(struct history *history, struct departure departure)
{
    if (departure.folder)
        ARRAY_ADD(history->departures, history->departure_count) = departure;
}

static void on_move(struct folding *folding, const struct undo_entry *entry)
{
    const bool *outcome = map_find(&folding->outcomes, KEY_OF(entry->record.id));
    struct slot *from = touch(folding, entry, entry->path);
    struct slot *to = touch(folding, entry, entry->second);
    if ((!from && !to) || !(outcome ? *outcome
                                    : !was_tried_again(folding, entry) &&
                                          folding->source->has_happened(entry, folding->source->context)))
        return;
    /* Into a tree, or out of one. What arrives from there is new. */
    struct slot *outside = from ? from : to;
    if ((!from || !to) && (from || entry->record.flags & UNDO_EXCHANGES) && outside->folder &&
        !outside->folder->is_new)
        folding->history->gap =
            arena_print(&folding->history->arena, "moved %s into a temporary directory of its own",
                        from ? entry->path : entry->second);
    struct slot nowhere = {0};
    from = from ? from : &nowhere;
    to = to ? to : &nowhere;
    struct folder *moved = from->folder, *replaced = to->folder;
    if (replaced)
        replaced->now = NULL;
    put_folder(to, moved);
    put_folder(from, entry->record.flags & UNDO_EXCHANGES ? replaced : NULL);
    from->moved_away = moved;
    note_departure(folding->history, (struct departure){entry, entry->path, moved});
    note_departure(folding->history, (struct departure){entry, entry->second, from->folder});
    if (nowhere.folder)
        nowhere.folder->now = NULL;
}

static void on_burst(struct folding *folding, const struct undo_entry *entry)
{
    struct slot *slot = entry->log->torn_at_ns != 0 && entry->data && !is_in_tree(folding, entry, entry->path)
                            ? walk(folding->history, &folding->history->root, entry->path)
                            : NULL;
    struct folder *folder = slot ? history_folder_at(folding->history, slot) : NULL;
    /* What an earlier start had lost, the restart after it has seen to. */
    struct undo_position position = entry->log->origin.position;
    if (folder && (!folder->burst || (position.start > folder->burst->log->origin.position.start &&
                                      position.epoch != RESTART_EPOCH)))
        folder->burst = entry;
}

static void fold_entry(struct folding *folding, const struct undo_entry *entry)
{
    switch (entry->record.type) {
    case UNDO_NAME:
        on_name(folding, entry);
        break;
    case UNDO_FILE:
        on_file(folding, entry);
        break;
    case UNDO_BLOCKS:
    case UNDO_SEEN:
    case UNDO_ACTIVE:
        on_tracked(folding, entry);
        break;
    case UNDO_MOVE:
        on_move(folding, entry);
        break;
    case UNDO_BURST:
        on_burst(folding, entry);
        break;
    case UNDO_GAP:
        folding->history->gap = entry->path;
        break;
    default:
        break;
    }
}

void history_fold(const struct history_source *source, struct history *history)
{
    struct folding folding = {source, .history = history};
    struct undo_entry *const *list = source->entries->list;
    *history = (struct history){0};
    for (size_t i = 0; i < source->entries->count; i++)
        if (list[i]->record.type == UNDO_OUTCOME)
            *(bool *)map_enter(&folding.outcomes, KEY_OF(list[i]->record.id), sizeof(bool)) =
                list[i]->record.flags & UNDO_HAPPENED;
    for (size_t i = 0; i < source->entries->count; i++)
        if (!source->is_wanted || source->is_wanted(list[i], source->filter))
            fold_entry(&folding, list[i]);
    map_clear(&folding.tracks);
    map_clear(&folding.kept);
    map_clear(&folding.outcomes);
}

void history_free(struct history *history)
{
    map_clear(&history->root.slots);
    for (size_t i = 0; i < history->folder_count; i++)
        map_clear(&history->folders[i]->slots);
    for (size_t i = 0; i < history->track_count; i++)
        free(history->tracks[i]->blocks);
    free(history->slots);
    free(history->folders);
    free(history->objects);
    free(history->tracks);
    free(history->departures);
    arena_free(&history->arena);
}
