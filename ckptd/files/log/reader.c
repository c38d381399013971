#include "ckptd/files/log/reader.h"

#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct reader {
    const struct undo_query *query;
    struct undo_entries *entries;
    struct read_log *log;
    FILE *stream;
    uint64_t size, at; /* of the log; and of the record in hand */
    struct undo_record record;
    char text[UNDO_TEXT_MAX];
    struct homes homes;
    size_t first_entry, first_uncovered;
    struct reason *why;
};

static uint64_t record_bytes(const struct undo_record *record)
{
    return round_up(sizeof(*record) + record->text_bytes + record->data_bytes, 8);
}

static bool read_record(struct reader *reader, uint64_t at)
{
    struct undo_record *record = &reader->record;
    return fseeko(reader->stream, (off_t)at, SEEK_SET) == 0 &&
           fread(record, sizeof(*record), 1, reader->stream) && record->magic == UNDO_MAGIC &&
           record->text_bytes >= 2 && record->text_bytes <= UNDO_TEXT_MAX &&
           record->data_bytes <= UNDO_DATA_MAX && range_fits(at, record_bytes(record), reader->size) &&
           fread(reader->text, record->text_bytes, 1, reader->stream) &&
           record->checksum == undo_checksum(record, reader->text) &&
           reader->text[record->text_bytes - 1] == '\0' && strlen(reader->text) + 2 <= record->text_bytes;
}

static bool read_data(struct reader *reader, void *data)
{
    return fread(data, reader->record.data_bytes, 1, reader->stream) &&
           undo_hash(data, reader->record.data_bytes) == reader->record.extent.check;
}

/* What was never synced may be torn. Anything else is damaged, if a later record shows that it had been. */
static int judge_bad_record(struct reader *reader)
{
    uint32_t words[4];
    for (uint64_t at = reader->at + 8; at + sizeof(struct undo_record) <= reader->size; at += 8) {
        if (fseeko(reader->stream, (off_t)at, SEEK_SET) < 0 ||
            !fread(words, sizeof(words), 1, reader->stream))
            break;
        if (words[2] == UNDO_MAGIC && read_record(reader, at) && reader->record.durable > reader->at)
            return fail(reader->why, -EBADMSG, "%s fails its checksum, at byte %lu", reader->log->path,
                        reader->at);
    }
    return ferror(reader->stream) ? fail(reader->why, -EIO, "cannot read %s", reader->log->path) : 0;
}

/* The job may have been somewhere then that no manifest knows of. */
static void learn_home(struct reader *reader, char *home)
{
    reader->homes = *reader->query->homes;
    if (strcmp(home, reader->query->home) == 0)
        return;
    for (unsigned i = 0; i < reader->query->home_depth && strrchr(home, '/'); i++)
        *strrchr(home, '/') = '\0';
    if (home[0] != '\0' && strcmp(home, reader->homes.root) != 0) {
        homes_move(&reader->homes, home);
        homes_move(&reader->homes, reader->query->homes->root);
    }
}

static const char *place_of(struct reader *reader, const char *path)
{
    char room[PATH_MAX];
    if (path[0] == '\0')
        return NULL;
    return path[0] == '/'
               ? arena_print(&reader->entries->arena, "%s", homes_translate(&reader->homes, path, room))
               : arena_print(&reader->entries->arena, "%s/%s", reader->query->directory, path);
}

static struct undo_entry *add_entry(struct reader *reader, const struct undo_record *record)
{
    struct undo_entries *entries = reader->entries;
    struct undo_entry *entry = arena_allocate(&entries->arena, sizeof(*entry));
    *entry = (struct undo_entry){*record, reader->log, .order = entries->count};
    return ARRAY_ADD(entries->list, entries->count) = entry;
}

static bool is_wanted(const struct reader *reader, const struct undo_record *record)
{
    const struct read_log *log = reader->log;
    if (!(record->flags & UNDO_SCRATCH) || (log->is_superseded && reader->query->is_running))
        return !log->is_superseded;
    return log->is_from_here || (!log->is_superseded && log->origin.first_rank < reader->query->end_rank &&
                                 reader->query->first_rank < log->origin.end_rank);
}

/* Returns false if its data is bad. */
static bool take_record(struct reader *reader)
{
    const struct undo_record *record = &reader->record;
    struct arena *arena = &reader->entries->arena;
    void *data = record->data_bytes == 0       ? NULL
                 : record->type != UNDO_BLOCKS ? arena_allocate(arena, record->data_bytes)
                 : reader->query->checks_data  ? checked(malloc(record->data_bytes))
                                               : NULL;
    bool is_whole = !data || read_data(reader, data);
    if (record->type == UNDO_BLOCKS) {
        free(data);
        data = NULL;
    }
    if (!is_whole || !is_wanted(reader, record))
        return is_whole;
    struct undo_entry *entry = add_entry(reader, record);
    const char *second = reader->text + strlen(reader->text) + 1;
    entry->path =
        record->type == UNDO_GAP ? arena_print(arena, "%s", reader->text) : place_of(reader, reader->text);
    entry->second = record->type == UNDO_NAME && S_ISLNK(record->state.mode)
                        ? arena_print(arena, "%s", second)
                        : place_of(reader, second);
    entry->data = data;
    entry->data_at = reader->at + sizeof(*record) + record->text_bytes;
    return true;
}

/* A lazy record has the ticket of the one before it. */
static void take_mark(struct reader *reader, uint64_t covered, uint64_t ticket)
{
    struct undo_entry **list = reader->entries->list;
    for (size_t i; (i = reader->first_uncovered) < reader->entries->count && list[i]->data_at <= covered;
         reader->first_uncovered++)
        list[i]->ticket = max_u64(i > reader->first_entry ? list[i - 1]->ticket : 0,
                                  list[i]->record.flags & UNDO_LAZY ? 0 : ticket);
}

/* No change was let go after the first record that no MARK covers, unless that is lazy. */
static void drop_uncovered(struct reader *reader)
{
    struct undo_entries *entries = reader->entries;
    size_t kept = reader->first_uncovered;
    bool has_waited = false;
    for (size_t i = kept; i < entries->count; i++) {
        has_waited |= !(entries->list[i]->record.flags & UNDO_LAZY);
        if (!has_waited || entries->list[i]->record.flags & UNDO_BATCHED ||
            entries->list[i]->record.type == UNDO_SEEN || entries->list[i]->record.type == UNDO_OUTCOME)
            entries->list[kept++] = entries->list[i];
    }
    entries->count = kept;
    take_mark(reader, UINT64_MAX, 0);
}

/* A file that was removed in a burst is kept under its own name, so a lost record can be made again. */
static void recover_removals(struct reader *reader)
{
    struct undo_entries *entries = reader->entries;
    struct map recorded = {0};
    size_t end = entries->count;
    for (size_t i = reader->first_entry; i < end; i++)
        if (entries->list[i]->record.type == UNDO_NAME && entries->list[i]->second)
            map_enter(&recorded, text_key(entries->list[i]->second), 0);
    for (size_t i = reader->first_entry; i < end; i++) {
        const struct undo_entry *burst = entries->list[i];
        DIR *names = burst->record.type == UNDO_BURST && burst->second ? opendir(burst->second) : NULL;
        for (const struct dirent *name; names && (name = readdir(names));) {
            const char *kept = arena_print(&entries->arena, "%s/%s", burst->second, name->d_name);
            struct file_facts facts;
            if (map_find(&recorded, text_key(kept)) || file_look(kept, AT_SYMLINK_NOFOLLOW, &facts) < 0 ||
                !S_ISREG(facts.state.mode))
                continue;
            struct undo_entry *entry =
                add_entry(reader, &(struct undo_record){.type = UNDO_NAME, .state = facts.state});
            entry->path = arena_print(&entries->arena, "%s/%s", burst->path, name->d_name);
            entry->second = kept;
        }
        if (names)
            closedir(names);
    }
    map_clear(&recorded);
}

static int read_records(struct reader *reader, struct read_log *log)
{
    const struct undo_record *record = &reader->record;
    reader->first_entry = reader->first_uncovered = reader->entries->count;
    int error = 0;
    int64_t batch_open_at = 0;
    for (; reader->at < reader->size; reader->at += record_bytes(record)) {
        if (!read_record(reader, reader->at) ||
            (record->type != UNDO_MARK && record->type != UNDO_BATCHES && !take_record(reader))) {
            error = judge_bad_record(reader);
            break;
        }
        log->has_changes |= record->type != UNDO_MARK && record->type != UNDO_END;
        log->is_ended |= record->type == UNDO_END;
        if (record->type == UNDO_END)
            log->next_epoch = (uint32_t)record->id;
        if (record->type == UNDO_BATCHES)
            batch_open_at = record->mark.ticket > 0 ? record->mark.time_ns : 0;
        if (record->type != UNDO_MARK)
            continue;
        take_mark(reader, record->mark.covered, record->mark.ticket);
        /* What a kernel has been given is not lost while it lives. */
        log->torn_at_ns =
            record->flags & UNDO_QUIET || log->origin.boot == boot_identity() ? 0 : record->mark.time_ns;
    }
    drop_uncovered(reader);
    log->torn_at_ns = log->torn_at_ns != 0 ? log->torn_at_ns : batch_open_at;
    if (log->torn_at_ns != 0)
        recover_removals(reader);
    return error;
}

/* Returns 1 if it has a BEGIN, 0 if it is torn before that, or an error. The caller closes the stream. */
static int open_log(struct reader *reader, struct read_log *log)
{
    struct stat status;
    int fd = part_open(log->path, reader->why);
    reader->stream = fd < 0 ? NULL : checked(fdopen(fd, "r"));
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : fail_errno(reader->why, "cannot read %s", log->path);
    reader->log = log;
    reader->size = (uint64_t)status.st_size;
    reader->at = 0;
    log->modified_ns = timespec_to_ns(status.st_mtim);
    if (!read_record(reader, 0) || reader->record.type != UNDO_BEGIN ||
        reader->record.data_bytes != sizeof(log->origin) || !read_data(reader, &log->origin)) {
        log->origin.version = 0;
        return judge_bad_record(reader);
    }
    if (log->origin.version != UNDO_VERSION)
        return fail(reader->why, -EPROTO, "%s has format version %u, and this Belay reads version %d",
                    log->path, log->origin.version, UNDO_VERSION);
    log->is_from_here = log->origin.host == host_identity();
    reader->at = record_bytes(&reader->record);
    return 1;
}

static int read_log(struct reader *reader, struct read_log *log, bool is_whole)
{
    int result = open_log(reader, log);
    if (result > 0 && is_whole) {
        learn_home(reader, reader->text);
        result = read_records(reader, log);
    }
    if (reader->stream)
        fclose(reader->stream);
    return result < 0 ? result : 0;
}

static int require(const struct reader *reader, const struct map *found, struct log_name name)
{
    char text[UNDO_NAME_MAX];
    return map_find(found, KEY_OF(name)) ? 0
                                         : fail(reader->why, -ENOENT, "%s/%s is missing or empty",
                                                reader->query->directory, undo_name(text, name, "log"));
}

/* Each log names its neighbours: the next node's if it is a generation's own, and its node's last and next.
 */
static int check_for_missing(const struct reader *reader)
{
    const struct undo_query *query = reader->query;
    const struct read_log *logs = reader->entries->logs, *end = logs + reader->entries->log_count;
    struct map found = {0};
    for (const struct read_log *log = logs; log < end; log++)
        if (log->origin.version != 0)
            map_enter(&found, KEY_OF(((struct log_name){log->origin.position, log->origin.first_rank})), 0);
    bool has_all = !store_bucket_of(query->directory); /* or else only those of its own host */
    int error =
        query->from.start == 0 || !has_all ? 0 : require(reader, &found, (struct log_name){query->from, 0});
    for (const struct read_log *log = logs; log < end && error == 0; log++) {
        const struct undo_origin *origin = &log->origin;
        struct undo_position previous = {origin->position.start, origin->previous_epoch};
        if (has_all && log > logs && origin->position.start > log[-1].origin.position.start + 1)
            error = fail(reader->why, -ENOENT, "%s/" UNDO_DIRECTORY " has no log of start %u",
                         query->directory, origin->position.start - 1);
        if (origin->version == 0)
            continue;
        if (error == 0 && has_all && position_compare(origin->position, query->from) == 0 &&
            origin->end_rank < origin->job_size)
            error = require(reader, &found, (struct log_name){query->from, origin->end_rank});
        if (error == 0 && previous.epoch != 0 && query->from.start != 0 &&
            position_compare(previous, query->from) >= 0)
            error = require(reader, &found, (struct log_name){previous, origin->first_rank});
        if (error == 0 && log->next_epoch != 0 && !query->is_running)
            error = require(reader, &found,
                            (struct log_name){{previous.start, log->next_epoch}, origin->first_rank});
    }
    map_clear(&found);
    return error;
}

int undo_compare_orders(const void *left, const void *right)
{
    const struct undo_entry *a = *(struct undo_entry *const *)left, *b = *(struct undo_entry *const *)right;
    return (a->order > b->order) - (a->order < b->order);
}

static int compare_entries(const void *left, const void *right)
{
    const struct undo_entry *a = *(struct undo_entry *const *)left, *b = *(struct undo_entry *const *)right;
    int order = position_compare(a->log->origin.position, b->log->origin.position);
    /* Nodes agree on when an epoch begins only if its checkpoint was committed, so tickets come first. */
    bool is_same_start = a->log->origin.position.start == b->log->origin.position.start;
    if (is_same_start && a->ticket != b->ticket)
        return a->ticket < b->ticket ? -1 : 1;
    return order != 0 ? order : undo_compare_orders(left, right);
}

/* A node's later records never come before its earlier ones. */
static void carry_tickets_over(struct undo_entries *entries)
{
    struct map latest = {0};
    for (size_t i = 0; i < entries->count; i++) {
        struct undo_entry *entry = entries->list[i];
        uint32_t node[] = {entry->log->origin.position.start, entry->log->origin.first_rank};
        uint64_t *ticket = map_enter(&latest, KEY_OF(node), sizeof(*ticket));
        entry->ticket = *ticket = max_u64(*ticket, entry->ticket);
    }
    map_clear(&latest);
}

int undo_read(const struct undo_query *query, struct undo_entries *entries, struct reason *why)
{
    struct log_name *listed = NULL;
    size_t count = query->survey ? query->surveyed : undo_list(query->directory, &listed);
    *entries = (struct undo_entries){.logs = checked(calloc(count + 1, sizeof(struct read_log)))};
    struct reader *reader = checked(calloc(1, sizeof(*reader)));
    *reader = (struct reader){query, entries, .why = why};
    struct undo_position base = query->from;
    int error = 0;
    for (size_t i = 0; i < count && error == 0; i++) {
        char name[UNDO_NAME_MAX];
        struct log_name named = query->survey ? query->survey->logs[i].name : listed[i];
        if (position_compare(named.position, query->from) < 0)
            continue;
        struct read_log *log = &entries->logs[entries->log_count++];
        log->path = arena_print(&entries->arena, "%s/%s", query->directory, undo_name(name, named, "log"));
        error = read_log(reader, log, false);
        log->origin.position = named.position;
        log->origin.first_rank = named.first_rank;
        if (log->origin.version != 0 && named.position.epoch != RESTART_EPOCH &&
            log->origin.base == query->generation && named.position.start > query->from.start)
            base = (struct undo_position){named.position.start, FIRST_EPOCH};
    }
    base = entries->base = query->survey ? query->survey->base : base;
    for (struct read_log *log = entries->logs; log < entries->logs + entries->log_count && error == 0;
         log++) {
        log->is_superseded = position_compare(log->origin.position, base) < 0;
        error = log->origin.version == 0 ? 0 : read_log(reader, log, true);
    }
    error = error < 0 || query->survey ? error : check_for_missing(reader);
    carry_tickets_over(entries);
    if (entries->count > 0)
        qsort(entries->list, entries->count, sizeof(void *), compare_entries);
    for (size_t i = 0; i < entries->count; i++)
        entries->list[i]->order = i;
    free(reader);
    free(listed);
    return error;
}

void undo_entries_free(struct undo_entries *entries)
{
    free(entries->list);
    free(entries->logs);
    arena_free(&entries->arena);
}
