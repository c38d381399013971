/* The plan's scratch files, which come from the checkpoint itself. */
#include "ckptd/files/plan/sightings.h"

#include <stdlib.h>

static bool hold_the_same(const struct scratch_file *a, const struct scratch_file *b)
{
    const struct scratch_record *record = a->record;
    /* Nodes on one host have each read it, perhaps while it was written through a mapping. */
    if (a->host == b->host && record->identity == b->record->identity)
        return true;
    bool is_same = (record->mode & S_IFMT) == (b->record->mode & S_IFMT) &&
                   (!S_ISLNK(record->mode) || strcmp(a->target, b->target) == 0) &&
                   (!S_ISREG(record->mode) ||
                    (record->size == b->record->size && record->chunk_count == b->record->chunk_count));
    for (uint64_t i = 0; is_same && i < record->chunk_count; i++)
        is_same =
            a->chunks[i].offset == b->chunks[i].offset &&
            memcmp(a->chunks[i].chunk.hash, b->chunks[i].chunk.hash, sizeof(a->chunks[i].chunk.hash)) == 0;
    return is_same;
}

/* Nodes that shared a host shared their files. */
void plan_index_scratch(struct plan *plan)
{
    const struct scratch_sets *sets = plan->request.scratch;
    struct map hosts = {0};
    for (size_t i = 0; sets && i < sets->count; i++)
        if (sets->files[i].is_near)
            map_enter(&hosts, KEY_OF(sets->files[i].host), 0);
    if (hosts.count == 0)
        map_enter(&hosts, KEY_OF(plan->request.disk->host), 0);
    for (size_t i = 0; sets && i < sets->count; i++) {
        const struct scratch_file *file = &sets->files[i];
        if (!map_find(&hosts, KEY_OF(file->host)))
            continue;
        const char *path = plan_translate(plan, file->path);
        const struct scratch_file **known = map_enter(&plan->scratch, text_key(path), sizeof(void *));
        *known = *known && (*known)->is_near ? *known : file;
        if (!(file->record->flags & SCRATCH_TREE) || plan->request.is_replay)
            continue;
        struct scratch_tree *tree = map_enter(&plan->trees, text_key(path), sizeof(*tree));
        tree->unknown_until = (*known)->host == plan->request.disk->host ? INT64_MIN : INT64_MAX;
    }
    map_clear(&hosts);
}

struct scratch_tree *plan_find_tree(const struct plan *plan, const char *path)
{
    char above[PATH_MAX];
    struct scratch_tree *tree = NULL;
    for (const char *end = path; !tree && plan->trees.count > 0 && *end != '\0';) {
        end += 1 + strcspn(end + 1, "/");
        copy_text(above, min_u64((size_t)(end - path) + 1, sizeof(above)), path);
        tree = map_find(&plan->trees, text_key(above));
    }
    return tree;
}

/* Whether the logs would tell of it, were it the job's. */
static bool would_be_logged(const struct scratch_tree *tree, const struct file_facts *facts)
{
    return tree->is_touched_here && facts->state.modified_ns > tree->unknown_until;
}

/* What is on the disk in the trees, by path. */
struct contents {
    struct map kept;   /* what stays, with its facts */
    struct map remade; /* anywhere */
    struct found {
        const char *path;
        struct file_facts facts;
        bool goes;
    } * list; /* a directory comes before what it holds */
    size_t count;
};

static void add_found(struct plan *plan, struct contents *contents, const char *path, bool parent_goes)
{
    struct file_facts facts = plan_look(plan, path);
    const struct scratch_file *file = plan_find_scratch(plan, path);
    mode_t mode = facts.state.mode;
    bool goes = parent_goes || !file || (file->record->mode & S_IFMT) != (mode & S_IFMT);
    if (mode != 0)
        ARRAY_ADD(contents->list, contents->count) = (struct found){path, facts, goes};
    if (mode != 0 && !goes)
        *(struct file_facts *)map_enter(&contents->kept, text_key(path), sizeof(facts)) = facts;
}

static bool is_to_be_cleared(const struct plan *plan, const char *path)
{
    const struct scratch_tree *tree = plan_find_tree(plan, path);
    const struct scratch_file *file = plan_find_scratch(plan, path);
    /* What the job has not touched may be left from an earlier stay on this host. */
    return tree->is_touched || (file && file->host != plan->request.disk->host);
}

static bool has_near_parent_in_tree(struct plan *plan, const char *path)
{
    char parent[PATH_MAX];
    copy_text(parent, min_u64((size_t)(strrchr(path, '/') - path) + 1, sizeof(parent)), path);
    const struct scratch_file *file = plan_find_scratch(plan, parent);
    return file && file->is_near && plan_find_tree(plan, parent);
}

static void list_trees(struct plan *plan, struct contents *contents)
{
    const struct scratch_sets *sets = plan->request.scratch;
    for (size_t i = 0; i < sets->count && plan->trees.count > 0; i++) {
        const char *root = plan_translate(plan, sets->files[i].path);
        if (!sets->files[i].is_near || !plan_find_tree(plan, root) ||
            map_find(&contents->kept, text_key(root)) || has_near_parent_in_tree(plan, root) ||
            plan_find_scratch(plan, root) != &sets->files[i])
            continue;
        bool clears = is_to_be_cleared(plan, root);
        size_t next = contents->count;
        for (add_found(plan, contents, root, false); next < contents->count; next++) {
            const struct found directory = contents->list[next];
            const char **names = NULL;
            size_t count = S_ISDIR(directory.facts.state.mode)
                               ? plan->request.disk->list(directory.path, &plan->arena, &names)
                               : 0;
            for (size_t j = 0; j < count; j++) {
                const char *path = arena_print(&plan->arena, "%s/%s", directory.path, names[j]);
                if (clears || directory.goes || plan_find_scratch(plan, path))
                    add_found(plan, contents, path, directory.goes);
            }
            free(names);
        }
    }
}

static void add_mode(struct plan *plan, const char *path, mode_t mode, bool is_quiet)
{
    struct step *step = plan_add(plan, STEP_MODE, path, true);
    step->state.mode = mode;
    step->flags |= is_quiet ? STEP_IS_QUIET : 0;
}

static bool is_locked(const struct found *found)
{
    return S_ISDIR(found->facts.state.mode) && (found->facts.state.mode & S_IRWXU) != S_IRWXU;
}

static void clear_trees(struct plan *plan, const struct contents *contents)
{
    const struct found *end = contents->list + contents->count;
    for (const struct found *found = contents->list; found < end; found++)
        if (is_locked(found))
            add_mode(plan, found->path, found->facts.state.mode | S_IRWXU, true);
    for (const struct found *found = contents->list; found < end; found++) {
        if (!found->goes || S_ISDIR(found->facts.state.mode))
            continue;
        bool is_foreign = !holds_only_the_jobs(plan, &found->facts, true);
        if (is_foreign && would_be_logged(plan_find_tree(plan, found->path), &found->facts))
            plan_object(plan, "someone else has written %s, in a directory of the job's", found->path);
        struct step *step = plan_add(plan, STEP_REMOVE, found->path, true);
        step->state = found->facts.state;
        step->flags |= is_foreign ? STEP_IS_FORCED : 0;
    }
    for (size_t i = contents->count; i-- > 0;)
        if (contents->list[i].goes && S_ISDIR(contents->list[i].facts.state.mode))
            plan_add(plan, STEP_REMOVE_DIRECTORY, contents->list[i].path, true);
}

struct wanted {
    const struct scratch_file *file;
    const char *path;
    const struct scratch_tree *tree; /* or NULL */
    struct whereabouts found;
    bool may_have_changed; /* by the job */
};

static bool is_intact(const struct plan *plan, const struct wanted *wanted)
{
    const struct scratch_file *file = wanted->file;
    const struct scratch_record *record = file->record;
    const struct file_state *now = &wanted->found.disk.state;
    if ((now->mode & S_IFMT) != (record->mode & S_IFMT))
        return false;
    if (!S_ISREG(now->mode))
        return !S_ISLNK(now->mode) || plan->request.disk->has_target(wanted->found.now, file->target);
    if (now->size != record->size)
        return false;
    if (wanted->may_have_changed)
        return now->mode == record->mode && now->modified_ns == record->modified_ns && now->links == 1 &&
               file->target[0] == '\0' && plan->request.disk->has_contents(file, wanted->found.now);
    return now->modified_ns == record->modified_ns ||
           plan->request.disk->has_contents(file, wanted->found.now);
}

static bool is_anothers(const struct plan *plan, const struct wanted *wanted)
{
    const struct scratch_file *file = wanted->file;
    const struct file_facts *disk = &wanted->found.disk;
    const struct sighting *sighting = sighting_of(plan, disk);
    const struct undo_entry *first = sighting && sighting->track_count > 0 ? sighting->tracks[0]->file : NULL;
    if (first && !first->log->is_superseded && first->log->origin.host == file->host &&
        position_compare(first->log->origin.position, plan->request.position) == 0 &&
        strcmp(first->path, wanted->path) == 0 && !(wanted->found.slot && wanted->found.slot->first) &&
        !wanted->tree && first->record.state.size > file->record->size)
        return true; /* before the job's own first change */
    if (holds_only_the_jobs(plan, disk, true))
        return false;
    if (wanted->tree ? would_be_logged(wanted->tree, disk)
                     : sighting || (wanted->found.slot && wanted->found.slot->is_touched_here))
        return true;
    /* What the job has written may be left from an earlier stay on this host. */
    return !(file->record->flags & SCRATCH_WRITTEN) ||
           (file->host == plan->request.disk->host && disk->state.modified_ns > file->record->modified_ns);
}

static void put_back(struct plan *plan, const struct wanted *wanted)
{
    const struct scratch_file *file = wanted->file;
    const struct scratch_record *record = file->record;
    const struct file_state *now = &wanted->found.disk.state;
    const char *path = wanted->path;
    bool is_foreign = now->mode != 0 && is_anothers(plan, wanted);
    if (S_ISDIR(now->mode))
        plan->obstacle = arena_print(&plan->arena, "there is a directory where the job's file %s was", path);
    else if (is_foreign)
        plan_object(plan, "someone else has written to %s, which the checkpoint holds", path);
    /* Where it is, for whoever has it open; unless that would change it under another name too. */
    bool is_rewritten =
        S_ISREG(now->mode) && S_ISREG(record->mode) && now->links == 1 && file->target[0] == '\0';
    if (now->mode != 0 && !is_rewritten) {
        struct step *step = plan_add(plan, STEP_REMOVE, path, true);
        step->state = *now;
        step->flags |= is_foreign ? STEP_IS_FORCED : 0;
    }
    struct step *step = plan_add(plan, S_ISREG(record->mode) ? STEP_SCRATCH : STEP_MAKE, path, true);
    step->flags |= is_foreign && is_rewritten ? STEP_IS_FORCED : 0;
    step->state = (struct file_state){0, record->size, record->modified_ns, record->mode, 1};
    step->source = file->target[0] == '\0' ? NULL
                   : S_ISLNK(record->mode) ? file->target
                                           : plan_translate(plan, file->target);
    step->scratch = file;
    step->size_now = is_rewritten ? now->size : 0;
    step->state.mode |= S_ISDIR(record->mode) ? S_IRWXU : 0;
}

static struct wanted find_wanted(struct plan *plan, const struct contents *contents,
                                 const struct scratch_file *file)
{
    struct wanted wanted = {file, .path = plan_translate(plan, file->path)};
    const struct file_facts *facts = map_find(&contents->kept, text_key(wanted.path));
    if ((wanted.tree = plan_find_tree(plan, wanted.path)))
        wanted.found =
            (struct whereabouts){NULL, wanted.path, facts ? *facts : (struct file_facts){.device = 0}};
    else
        wanted.found = plan_find(plan, wanted.path);
    wanted.may_have_changed =
        wanted.tree ? wanted.tree->is_touched : wanted.found.slot || sighting_of(plan, &wanted.found.disk);
    /* The same goes for a file whose other name has changed. */
    wanted.may_have_changed |=
        S_ISREG(file->record->mode) &&
        (map_find(&plan->traces.changed, KEY_OF(wanted.found.disk.state.identity)) ||
         (file->target[0] != '\0' && map_find(&contents->remade, text_key(file->target))));
    return wanted;
}

/* Those that another node of this host sees to. */
static void relock_others(struct plan *plan, const struct contents *contents)
{
    for (size_t i = contents->count; i-- > 0;) {
        const struct found *found = &contents->list[i];
        if (!found->goes && is_locked(found) && !plan_find_scratch(plan, found->path)->is_near)
            add_mode(plan, found->path, found->facts.state.mode, true);
    }
}

void plan_scratch(struct plan *plan)
{
    const struct scratch_sets *sets = plan->request.scratch;
    struct contents contents = {0};
    struct wanted *directories = NULL;
    size_t directory_count = 0;
    if (!sets)
        return;
    list_trees(plan, &contents);
    clear_trees(plan, &contents);
    for (const struct scratch_file *file = sets->files; file < sets->files + sets->count; file++) {
        const struct scratch_file *first =
            file->is_near ? plan_find_scratch(plan, plan_translate(plan, file->path)) : NULL;
        if (first && first != file && plan->request.is_for_one_host && !hold_the_same(file, first))
            plan->obstacle =
                arena_print(&plan->arena,
                            "two nodes each had a file %s of their own, and ranks of both would be on one "
                            "host; give the hosts as many ranks each as they had",
                            file->path);
        struct wanted wanted = first == file ? find_wanted(plan, &contents, file) : (struct wanted){0};
        const struct slot *slot = wanted.found.slot;
        /* A directory that the logs know of is made again by them. */
        if (!wanted.file || (plan->request.is_replay && !wanted.may_have_changed) ||
            (S_ISDIR(file->record->mode) && slot && slot->original_folder &&
             slot->original_folder->attributes))
            continue;
        if (!is_intact(plan, &wanted)) {
            put_back(plan, &wanted);
            map_enter(&contents.remade, text_key(file->path), 0);
        }
        if (S_ISDIR(file->record->mode) && (wanted.tree || wanted.found.disk.state.mode == 0))
            ARRAY_ADD(directories, directory_count) = wanted;
    }
    relock_others(plan, &contents);
    while (directory_count-- > 0) {
        const struct wanted *wanted = &directories[directory_count];
        mode_t then = wanted->file->record->mode, now = wanted->found.disk.state.mode;
        if (then != ((now != 0 ? now : then) | S_IRWXU))
            add_mode(plan, wanted->path, then, now == 0 || now == then);
    }
    free(directories);
    free(contents.list);
    map_clear(&contents.kept);
    map_clear(&contents.remade);
}
