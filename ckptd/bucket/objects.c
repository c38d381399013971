#include "ckptd/bucket/objects.h"

#include "ckptd/bucket/request.h"
#include "ckptd/store/packs.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PART_BYTES_MIN (16 * MIB)
#define PARTS_MAX 10000
#define CONNECTIONS 8
#define TOKEN_MAX 2048
#define KEY_MAX 1025

/* With its slash, unless it is empty. */
static void find_prefix(const char *directory, char prefix[PATH_MAX])
{
    const char *slash = strchr(store_bucket_of(directory), '/');
    snprintf(prefix, PATH_MAX, "%s%s", slash ? slash + 1 : "", slash ? "/" : "");
}

static char *encoded(struct arena *arena, const char *text)
{
    size_t room = 3 * strlen(text) + 8;
    char *target = arena_allocate(arena, room);
    s3_encode(target, room, text, false);
    return target;
}

static bool is_truncated(const char *answer)
{
    char text[8];
    return s3_element(answer, "IsTruncated", text, sizeof(text)) && strcmp(text, "true") == 0;
}

int objects_list(const char *directory, struct map *found, struct reason *why)
{
    char prefix[PATH_MAX], token[TOKEN_MAX] = "", key[KEY_MAX], size[32];
    struct arena arena = {0};
    find_prefix(directory, prefix);
    int error = 0;
    for (bool goes_on = true; goes_on && error == 0;) {
        struct s3_request request = {
            "GET", directory,
            .query = arena_print(&arena, "%s%s%slist-type=2&prefix=%s", token[0] ? "continuation-token=" : "",
                                 encoded(&arena, token), token[0] ? "&" : "", encoded(&arena, prefix))};
        /* A listing that passed for empty would have the job begin afresh. */
        if ((error = s3_perform(&request, why)) == 0 && !strstr(request.answer, "</ListBucketResult>"))
            error = fail(why, -EIO, "the endpoint gives no listing of s3://%s; is it one of S3?",
                         store_bucket_of(directory));
        for (const char *at = request.answer; error == 0 && (at = strstr(at, "<Contents>")); at++)
            if (s3_element(at, "Key", key, sizeof(key)) && s3_element(at, "Size", size, sizeof(size)) &&
                strncmp(key, prefix, strlen(prefix)) == 0)
                *(uint64_t *)map_enter(found, text_key(key + strlen(prefix)), sizeof(uint64_t)) =
                    strtoull(size, NULL, 10);
        if ((goes_on = error == 0 && is_truncated(request.answer)) &&
            !s3_element(request.answer, "NextContinuationToken", token, sizeof(token)))
            error = fail(why, -EIO, "the listing of s3://%s breaks off", store_bucket_of(directory));
        free(request.answer);
    }
    arena_free(&arena);
    return error == -ENOENT ? -EIO : error;
}

static int perform(struct s3_request request, struct reason *why)
{
    int error = s3_perform(&request, why);
    free(request.answer);
    return error;
}

int object_remove(const char *directory, const char *name, struct reason *why)
{
    int error = perform((struct s3_request){"DELETE", directory, .name = name}, why);
    return error == -ENOENT ? 0 : error;
}

/* A large file goes in parts, over several connections. */
struct parts {
    struct s3_request whole;
    const char *upload; /* its id, encoded; NULL for a download */
    uint64_t part_bytes;
    uint32_t count;
    char (*etags)[ETAG_MAX];
    _Atomic uint32_t next;
    _Atomic int error;
    struct reason why;
};

static void *move_parts(void *context)
{
    struct parts *parts = context;
    for (uint32_t part; parts->error == 0 && (part = parts->next++) < parts->count;) {
        struct s3_request request = parts->whole;
        struct reason why;
        char query[3 * TOKEN_MAX + 64];
        snprintf(query, sizeof(query), "partNumber=%u&uploadId=%s", part + 1,
                 parts->upload ? parts->upload : "");
        request.query = parts->upload ? query : NULL;
        request.offset = part * parts->part_bytes;
        request.length = min_u64(parts->part_bytes, parts->whole.length - request.offset);
        int error = s3_perform(&request, &why);
        free(request.answer);
        memcpy(parts->etags[part], request.etag, ETAG_MAX);
        if (error < 0 && atomic_compare_exchange_strong(&parts->error, &(int){0}, error))
            parts->why = why;
    }
    return NULL;
}

/* The caller frees the ETags. */
static int move_all(struct parts *parts, struct reason *why)
{
    pthread_t threads[CONNECTIONS - 1];
    uint32_t started = 0;
    parts->part_bytes = max_u64(PART_BYTES_MIN, round_up(parts->whole.length / PARTS_MAX + 1, MIB));
    parts->count = (uint32_t)((parts->whole.length + parts->part_bytes - 1) / parts->part_bytes);
    parts->etags = checked(calloc(parts->count + 1, ETAG_MAX));
    while (started + 1 < min_u64(parts->count, CONNECTIONS) &&
           pthread_create(&threads[started], NULL, move_parts, parts) == 0)
        started++;
    move_parts(parts);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return fail(why, parts->error, "%s", parts->why.text);
}

static int complete(const struct parts *parts, const char *query, struct reason *why)
{
    char *list;
    size_t length;
    FILE *stream = checked(open_memstream(&list, &length));
    fputs("<CompleteMultipartUpload>", stream);
    for (uint32_t part = 0; part < parts->count; part++)
        fprintf(stream, "<Part><PartNumber>%u</PartNumber><ETag>%s</ETag></Part>", part + 1,
                parts->etags[part]);
    fputs("</CompleteMultipartUpload>", stream);
    checked(fclose(stream) == 0 ? list : NULL);
    int error = perform((struct s3_request){"POST", parts->whole.directory, parts->whole.name, query,
                                            .bytes = list, .length = length},
                        why);
    free(list);
    /* An earlier attempt has done it, and its answer was lost. The commit checks that. */
    return error == -ENOENT ? 0 : error;
}

static int upload_in_parts(struct s3_request whole, struct reason *why)
{
    char id[TOKEN_MAX];
    struct s3_request begin = {"POST", whole.directory, whole.name, "uploads=", .bytes = ""};
    int error = s3_perform(&begin, why);
    if (error == 0 && !s3_element(begin.answer, "UploadId", id, sizeof(id)))
        error = fail(why, -EIO, "s3://%s does not begin an upload", store_bucket_of(whole.directory));
    free(begin.answer);
    if (error < 0)
        return error;
    struct arena arena = {0};
    struct parts parts = {whole, .upload = encoded(&arena, id)};
    const char *query = arena_print(&arena, "uploadId=%s", parts.upload);
    /* An older object must not pass for this one, should the upload be lost. */
    if ((error = object_remove(whole.directory, whole.name, why)) < 0 ||
        (error = move_all(&parts, why)) < 0 || (error = complete(&parts, query, why)) < 0)
        perform((struct s3_request){"DELETE", whole.directory, whole.name, .query = query},
                &(struct reason){""});
    free(parts.etags);
    arena_free(&arena);
    return error;
}

int object_upload(const char *directory, const char *name, _Atomic uint64_t *progress, struct reason *why)
{
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    struct s3_request request = {"PUT", directory, name, .fd = open(path, O_RDONLY | O_CLOEXEC),
                                 .progress = progress};
    int error = fstat(request.fd, &status) < 0 ? fail_errno(why, "cannot read %s", path) : 0;
    if (error == 0) {
        request.length = (uint64_t)status.st_size;
        error = request.length > PART_BYTES_MIN ? upload_in_parts(request, why) : perform(request, why);
        posix_fadvise(request.fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    close_fd(&request.fd);
    return error;
}

int object_download(const char *directory, const char *name, uint64_t bytes, _Atomic uint64_t *progress,
                    struct reason *why)
{
    char path[PATH_MAX], draft[PATH_MAX + 16];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    copy_text(draft, sizeof(draft), path);
    int error = store_make_directories(dirname(draft), why);
    if (error < 0)
        return error;
    snprintf(draft, sizeof(draft), "%s.new-XXXXXX", path);
    struct parts parts = {
        .whole = {"GET", directory, name, .fd = mkostemp(draft, O_CLOEXEC), .length = bytes, progress}};
    if (parts.whole.fd < 0)
        return fail_errno(why, "cannot make %s", draft);
    error = move_all(&parts, why);
    free(parts.etags);
    if ((close(parts.whole.fd) < 0 || (error == 0 && rename(draft, path) < 0)) && error == 0)
        error = fail_errno(why, "cannot write %s", path);
    unlink(draft);
    return error;
}

/* One page at a time: the next job frees any more. */
void objects_abort_uploads(const char *directory)
{
    char prefix[PATH_MAX], key[KEY_MAX], id[TOKEN_MAX];
    struct arena arena = {0};
    struct reason ignored;
    find_prefix(directory, prefix);
    struct s3_request request = {
        "GET", directory,
        .query = arena_print(&arena, "prefix=%s" STORE_PACKS "%%2F&uploads=", encoded(&arena, prefix))};
    const char *at = s3_perform(&request, &ignored) == 0 ? request.answer : "";
    for (; (at = strstr(at, "<Upload>")); at++)
        if (s3_element(at, "Key", key, sizeof(key)) && s3_element(at, "UploadId", id, sizeof(id)) &&
            strncmp(key, prefix, strlen(prefix)) == 0 && strlen(key) > strlen(prefix) + strlen(STORE_PACKS) &&
            pack_id_of(key + strlen(prefix) + sizeof(STORE_PACKS), &(struct pack_id){0}))
            perform((struct s3_request){"DELETE", directory, key + strlen(prefix),
                                        .query = arena_print(&arena, "uploadId=%s", encoded(&arena, id))},
                    &ignored);
    free(request.answer);
    arena_free(&arena);
}
