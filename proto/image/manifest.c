#include "proto/image/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *recovery_name(enum recovery_kind kind)
{
    return (const char *[]){"none", "restart", "replay"}[kind];
}

enum recovery_kind recovery_named(const char *name)
{
    enum recovery_kind kind = RECOVERY_NONE;
    while (kind < RECOVERY_KINDS && strcasecmp(name, recovery_name(kind)) != 0)
        kind++;
    return kind;
}

void checksum_to_text(XXH128_hash_t checksum, char text[CHECKSUM_TEXT])
{
    snprintf(text, CHECKSUM_TEXT, "%016" PRIx64 "%016" PRIx64, checksum.high64, checksum.low64);
}

/* Of the manifest itself, in a form that does not depend on its spacing. */
static void own_checksum(const json_t *root, char text[CHECKSUM_TEXT])
{
    char *canonical = json_dumps(root, JSON_COMPACT | JSON_SORT_KEYS);
    checksum_to_text(XXH3_128bits(canonical, canonical ? strlen(canonical) : 0), text);
    free(canonical);
}

/* A path need not be UTF-8, so other bytes are written as in a URL. */
static json_t *format_path(const char *path)
{
    char text[3 * PATH_MAX], *end = text;
    for (size_t length; *path != '\0'; path += max_u64(length, 1)) {
        length = *path == '%' ? 0 : printable_length(path);
        end = length > 0 ? mempcpy(end, path, length) : end + sprintf(end, "%%%02X", (unsigned char)*path);
    }
    return json_stringn(text, (size_t)(end - text));
}

/* An empty one ends them. */
static json_t *format_strings(const char *strings)
{
    json_t *list = json_array();
    for (; *strings != '\0'; strings += strlen(strings) + 1)
        json_array_append_new(list, format_path(strings));
    return list;
}

static json_t *format_files(const struct job_files *files)
{
    json_t *former = format_strings(files->homes.former);
    return json_pack("{so so so so si si sI}", "directory", format_path(files->directory), "home",
                     format_path(files->home), "root", format_path(files->homes.root), "former_roots", former,
                     "start", files->start, "epoch", files->epoch, "root_identity",
                     (json_int_t)files->root_identity);
}

/* What most jobs leave at its default. */
static void format_choices(json_t *root, const struct job_settings *settings)
{
    const struct binding_policy *binding = &settings->binding;
    if (settings->trace[0] != '\0')
        json_object_set_new(root, "trace", json_string(settings->trace));
    if (settings->tag[0] != '\0')
        json_object_set_new(root, "tag", json_string(settings->tag));
    if (settings->container[0] != '\0')
        json_object_set_new(root, "container", format_strings(settings->container));
    if (settings->requires_checkpoints)
        json_object_set_new(root, "requires_checkpoints", json_true());
    if (!binding_is_default(binding))
        json_object_set_new(root, "binding",
                            json_pack("{ss ss si si sb sb}", "bind", cpu_object_name(binding->bind), "map",
                                      cpu_object_name(binding->map), "per_object", binding->per_object,
                                      "width", binding->width, "hwthreads", binding->counts_hwthreads,
                                      "dense", binding->is_dense));
}

static void format_ties(json_t *root, const struct manifest *manifest)
{
    json_t *runs = json_array();
    for (uint32_t first = 0, end; first < manifest->job.size; first = end)
        if ((end = ties_end(&manifest->ties, first)) > first + 1)
            json_array_append_new(runs, json_pack("[ii]", first, end - 1));
    if (json_array_size(runs) > 0)
        json_object_set(root, "together", runs);
    json_decref(runs);
    json_t *spawned = json_array();
    for (uint32_t i = 0; i < JOB_GUESTS_MAX; i++)
        if (manifest->ties.spawned_in[i] != 0)
            json_array_append_new(
                spawned, json_pack("[ii]", manifest->job.size + i, manifest->ties.spawned_in[i] - 1));
    if (json_array_size(spawned) > 0)
        json_object_set(root, "spawned", spawned);
    json_decref(spawned);
}

static json_t *format_part(const struct manifest_part *part)
{
    json_t *entry = json_pack("{ss sI sI ss s[ii]}", "name", part->name, "used", (json_int_t)part->used_bytes,
                              "bytes", (json_int_t)part->bytes, "xxh128", part->checksum, "ranks",
                              part->first_rank, part->end_rank - 1);
    if (part->host != 0)
        json_object_set_new(entry, "host", json_integer((json_int_t)part->host));
    return entry;
}

char *manifest_format(const struct manifest *manifest)
{
    json_t *parts = json_array();
    for (size_t i = 0; i < manifest->part_count; i++)
        json_array_append_new(parts, format_part(&manifest->parts[i]));
    if (json_array_size(parts) != manifest->part_count) {
        json_decref(parts);
        return NULL;
    }
    const struct control_job *job = &manifest->job;
    const struct job_settings *settings = &manifest->settings;
    char id[17];
    snprintf(id, sizeof(id), "%016" PRIx64, job->id);
    json_t *root =
        json_pack("{si ss ss si si si sI ss si sI so}", "version",
                  manifest->files.start == 0 ? MANIFEST_VERSION_OLDEST : MANIFEST_VERSION, "name", job->name,
                  "id", id, "ranks", job->size, "epoch", job->epoch, "generation", job->generation, "created",
                  (json_int_t)manifest->created, "command", manifest->command, "keep", settings->keep,
                  "every_ms", (json_int_t)settings->every_ms, "files", parts);
    json_object_set_new(root, "recovery",
                        json_pack("{ss si sI}", "kind", recovery_name(settings->recovery), "restarts_max",
                                  settings->restarts_max, "log_bytes", (json_int_t)settings->log_bytes));
    json_object_set_new(root, "arguments_xxh128", json_string(manifest->arguments_checksum));
    json_object_set_new(root, "longest_commit_ms", json_integer(manifest->longest_commit_ms));
    const struct job_history *history = &manifest->history;
    json_object_set_new(root, "interval",
                        json_pack("{sb sI sI sI sI sb}", "auto", settings->chooses_interval, "mtbf_ms",
                                  (json_int_t)settings->mtbf_ms, "run_ms", (json_int_t)history->run_ms,
                                  "failures", (json_int_t)history->failures, "cost_ms",
                                  (json_int_t)history->cost_ms, "stopped", history->has_stopped));
    json_object_set_new(root, "buffer_bytes", json_integer((json_int_t)settings->buffer_bytes));
    if (manifest->files.start != 0)
        json_object_set_new(root, "undo", format_files(&manifest->files));
    format_choices(root, settings);
    format_ties(root, manifest);
    if (manifest->copies_root[0] != '\0') {
        snprintf(id, sizeof(id), "%016" PRIx64, manifest->start);
        json_object_set_new(root, "copies", json_pack("{ss ss}", "root", manifest->copies_root, "start", id));
    }
    char checksum[CHECKSUM_TEXT];
    own_checksum(root, checksum);
    char *text = json_object_set_new(root, "xxh128", json_string(checksum)) < 0
                     ? NULL
                     : json_dumps(root, JSON_INDENT(1));
    json_decref(root);
    return text;
}

static int parse_parts(json_t *parts, struct manifest *manifest, struct reason *why)
{
    manifest->part_count = json_array_size(parts);
    manifest->parts = calloc(manifest->part_count + 1, sizeof(*manifest->parts));
    if (!manifest->parts)
        return fail_errno(why, "cannot read the manifest");
    for (size_t i = 0; i < manifest->part_count; i++) {
        struct manifest_part *part = &manifest->parts[i];
        const char *name, *checksum;
        json_int_t bytes, used, first = 0, last = manifest->job.size - 1, host = 0;
        if (json_unpack(json_array_get(parts, i), "{ss sI sI ss s?[II] s?I}", "name", &name, "used", &used,
                        "bytes", &bytes, "xxh128", &checksum, "ranks", &first, &last, "host", &host) < 0 ||
            first < 0 || last < first || last >= manifest->job.size || bytes < 0 || used < 0 ||
            strlen(name) >= sizeof(part->name) || job_name_validate(name, why) < 0 ||
            strlen(checksum) >= CHECKSUM_TEXT)
            return fail(why, -EBADMSG, "entry %zu of the manifest's files is malformed", i);
        part->bytes = (uint64_t)bytes;
        part->used_bytes = (uint64_t)used;
        part->first_rank = (uint32_t)first;
        part->end_rank = (uint32_t)last + 1;
        part->host = (uint64_t)host;
        copy_text(part->name, sizeof(part->name), name);
        copy_text(part->checksum, sizeof(part->checksum), checksum);
    }
    return 0;
}

static int parse_copies(json_t *copies, struct manifest *manifest, struct reason *why)
{
    const char *root, *start;
    if (json_unpack(copies, "{ss ss}", "root", &root, "start", &start) < 0 || root[0] != '/' ||
        !parse_unsigned(start, 16, UINT64_MAX, &manifest->start))
        return fail(why, -EBADMSG, "the manifest's \"copies\" is malformed");
    copy_text(manifest->copies_root, sizeof(manifest->copies_root), root);
    return 0;
}

static bool parse_escaped(const json_t *value, char *path, size_t room)
{
    const char *text = json_string_value(value);
    if (!text || text[0] == '\0')
        return false;
    for (uint64_t byte; room > 0; room--, text += *text == '%' ? 3 : 1) {
        byte = (unsigned char)*text;
        if (*text == '%' &&
            (text[1] == '\0' || text[2] == '\0' ||
             !parse_unsigned((char[]){text[1], text[2], '\0'}, 16, UINT8_MAX, &byte) || byte == 0))
            return false;
        if ((*path++ = (char)byte) == '\0')
            return true;
    }
    return false;
}

static bool parse_path(const json_t *value, char *path, size_t room)
{
    return parse_escaped(value, path, room) && path[0] == '/';
}

static bool parse_strings(const json_t *list, bool (*parse)(const json_t *, char *, size_t), char *next,
                          size_t room)
{
    const char *last = next + room - 1;
    for (size_t i = 0; i < json_array_size(list); i++, next += strlen(next) + 1)
        if (!parse(json_array_get(list, i), next, min_u64((size_t)(last - next), PATH_MAX)))
            return false;
    *next = '\0';
    return true;
}

static int parse_files(json_t *undo, struct job_files *files, struct reason *why)
{
    json_t *directory, *home, *root, *former;
    int start, epoch;
    json_int_t identity;
    bool is_whole = json_unpack(undo, "{so so so so si si sI}", "directory", &directory, "home", &home,
                                "root", &root, "former_roots", &former, "start", &start, "epoch", &epoch,
                                "root_identity", &identity) == 0 &&
                    start > 0 && epoch > 0 && parse_path(directory, files->directory, PATH_MAX) &&
                    parse_path(home, files->home, PATH_MAX) && parse_path(root, files->homes.root, PATH_MAX);
    if (!is_whole || !parse_strings(former, parse_path, files->homes.former, sizeof(files->homes.former)))
        return fail(why, -EBADMSG, "the manifest's \"undo\" is malformed");
    files->start = (uint32_t)start;
    files->epoch = (uint32_t)epoch;
    files->root_identity = (uint64_t)identity;
    return 0;
}

static int parse_binding(json_t *value, struct binding_policy *binding, struct reason *why)
{
    const char *bind, *map;
    int per_object, width, hwthreads, dense;
    if (json_unpack(value, "{ss ss si si sb sb}", "bind", &bind, "map", &map, "per_object", &per_object,
                    "width", &width, "hwthreads", &hwthreads, "dense", &dense) < 0 ||
        cpu_object_named(bind) == OBJECT_KINDS || cpu_object_named(map) > OBJECT_NODE || per_object < 0 ||
        width < 0 || width > JOB_RANKS_MAX)
        return fail(why, -EBADMSG, "the manifest's \"binding\" is malformed");
    *binding = (struct binding_policy){cpu_object_named(bind),
                                       cpu_object_named(map),
                                       (uint32_t)per_object,
                                       (uint32_t)width,
                                       hwthreads,
                                       dense};
    return 0;
}

static int parse_settings(json_t *root, struct job_settings *settings, struct reason *why)
{
    const char *kind, *trace = "", *tag = "";
    json_int_t restarts_max, log_bytes;
    if (json_unpack(root, "{s{ss sI sI} s?s s?s}", "recovery", "kind", &kind, "restarts_max", &restarts_max,
                    "log_bytes", &log_bytes, "trace", &trace, "tag", &tag) < 0 ||
        (settings->recovery = recovery_named(kind)) == RECOVERY_KINDS || restarts_max < 0 ||
        restarts_max > INT32_MAX || log_bytes < 0)
        return fail(why, -EBADMSG, "the manifest's \"recovery\", \"trace\" or \"tag\" is malformed");
    if (!parse_strings(json_object_get(root, "container"), parse_escaped, settings->container, CONTAINER_MAX))
        return fail(why, -EBADMSG, "the manifest's \"container\" is malformed");
    settings->restarts_max = (uint32_t)restarts_max;
    settings->log_bytes = (uint64_t)log_bytes;
    copy_text(settings->trace, sizeof(settings->trace), trace);
    copy_text(settings->tag, sizeof(settings->tag), tag);
    settings->requires_checkpoints = json_is_true(json_object_get(root, "requires_checkpoints"));
    json_t *binding = json_object_get(root, "binding");
    return binding ? parse_binding(binding, &settings->binding, why) : 0;
}

static int parse_ties(const json_t *root, struct manifest *manifest, struct reason *why)
{
    const json_t *runs = json_object_get(root, "together"), *spawned = json_object_get(root, "spawned");
    for (size_t i = 0; i < json_array_size(spawned); i++) {
        int number, rank;
        if (json_unpack(json_array_get(spawned, i), "[ii]", &number, &rank) < 0 || number >= JOB_RANKS_MAX ||
            (uint32_t)number - manifest->job.size >= JOB_GUESTS_MAX || (uint32_t)rank >= manifest->job.size)
            return fail(why, -EBADMSG, "the manifest's \"spawned\" is malformed");
        manifest->ties.spawned_in[(uint32_t)number - manifest->job.size] = (uint32_t)rank + 1;
    }
    for (size_t i = 0; i < json_array_size(runs); i++) {
        int first, last;
        if (json_unpack(json_array_get(runs, i), "[ii]", &first, &last) < 0 || first < 0 || last < first ||
            (uint32_t)last >= manifest->job.size)
            return fail(why, -EBADMSG, "the manifest's \"together\" is malformed");
        ties_add(&manifest->ties, (uint32_t)first, (uint32_t)last + 1);
    }
    return 0;
}

/* Manifests of version 2 have none of these. */
static int64_t amount_in(const json_t *object, const char *key)
{
    return (int64_t)min_u64((uint64_t)json_integer_value(json_object_get(object, key)), (uint64_t)1 << 48);
}

static void parse_interval(const json_t *interval, struct manifest *manifest)
{
    manifest->settings.chooses_interval = json_is_true(json_object_get(interval, "auto"));
    manifest->settings.mtbf_ms = amount_in(interval, "mtbf_ms");
    manifest->history = (struct job_history){amount_in(interval, "run_ms"), amount_in(interval, "failures"),
                                             amount_in(interval, "cost_ms"),
                                             !json_is_false(json_object_get(interval, "stopped"))};
}

static int parse_root(json_t *root, struct manifest *manifest, struct reason *why)
{
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (version < MANIFEST_VERSION_OLDEST || version > MANIFEST_VERSION)
        return fail(why, -EPROTO,
                    "the manifest has format version %lld, and this Belay reads versions %d to %d", version,
                    MANIFEST_VERSION_OLDEST, MANIFEST_VERSION);
    char stated[CHECKSUM_TEXT + 1] = "", actual[CHECKSUM_TEXT];
    if (json_is_string(json_object_get(root, "xxh128")))
        copy_text(stated, sizeof(stated), json_string_value(json_object_get(root, "xxh128")));
    json_object_del(root, "xxh128");
    own_checksum(root, actual);
    if (strcmp(stated, actual) != 0)
        return fail(why, -EBADMSG, "the manifest fails its checksum");

    const char *name, *id, *command, *arguments;
    json_int_t size, epoch, generation, created, keep, every_ms, longest_commit_ms;
    json_t *parts;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{ss ss sI sI sI sI ss sI sI ss sI so}", "name", &name, "id", &id,
                       "ranks", &size, "epoch", &epoch, "generation", &generation, "created", &created,
                       "command", &command, "keep", &keep, "every_ms", &every_ms, "arguments_xxh128",
                       &arguments, "longest_commit_ms", &longest_commit_ms, "files", &parts) < 0)
        return fail(why, -EBADMSG, "the manifest is malformed: %s", problem.text);
    struct control_job *job = &manifest->job;
    if (job_name_validate(name, why) < 0 || !parse_unsigned(id, 16, UINT64_MAX, &job->id) || size < 1 ||
        size > JOB_RANKS_MAX || epoch < 1 || epoch >= INT32_MAX || generation < 1 ||
        generation >= INT32_MAX || keep < 1 || keep > INT32_MAX || every_ms < 0 ||
        every_ms > MANIFEST_EVERY_MS_MAX)
        return fail(why, -EBADMSG, "the manifest describes an impossible job");
    copy_text(job->name, sizeof(job->name), name);
    job->size = (uint32_t)size;
    job->epoch = (uint32_t)epoch;
    job->generation = (uint32_t)generation;
    manifest->created = created;
    manifest->settings.keep = (uint32_t)keep;
    manifest->settings.every_ms = every_ms;
    escape_text(manifest->command, sizeof(manifest->command), command);
    copy_text(manifest->arguments_checksum, sizeof(manifest->arguments_checksum), arguments);
    manifest->longest_commit_ms = (int64_t)min_u64((uint64_t)longest_commit_ms, MANIFEST_EVERY_MS_MAX);
    manifest->settings.buffer_bytes = (uint64_t)amount_in(root, "buffer_bytes");
    parse_interval(json_object_get(root, "interval"), manifest);
    json_t *copies = json_object_get(root, "copies");
    int error = copies ? parse_copies(copies, manifest, why) : 0;
    if (error == 0 && version > MANIFEST_VERSION_OLDEST)
        error = parse_files(json_object_get(root, "undo"), &manifest->files, why);
    if (error == 0 && (error = parse_ties(root, manifest, why)) == 0)
        error = parse_settings(root, &manifest->settings, why);
    return error < 0 ? error : parse_parts(parts, manifest, why);
}

int manifest_parse(const char *text, size_t length, struct manifest *manifest, struct reason *why)
{
    *manifest = (struct manifest){0};
    json_error_t problem;
    json_t *root = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return fail(why, -EBADMSG, "the manifest is not JSON: line %d: %s", problem.line, problem.text);
    int error = parse_root(root, manifest, why);
    json_decref(root);
    if (error < 0)
        manifest_free(manifest);
    return error;
}

void manifest_free(struct manifest *manifest)
{
    free(manifest->parts);
    manifest->parts = NULL;
    manifest->part_count = 0;
}
