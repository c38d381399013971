#include "ckptd/bucket/request.h"

#include "ckptd/files/base/map.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/maps.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ATTEMPTS_DEFAULT 10
#define PAUSE_FIRST (50 * MILLISECOND)
#define PAUSE_LONGEST (20 * SECOND)
#define CONNECT_SECONDS 10L
#define STALL_SECONDS 30L
#define ANSWER_MAX (256 * MIB)
#define UNSIGNED "UNSIGNED-PAYLOAD" /* TLS guards the bytes on their way, and the store has checksums */

static struct {
    __typeof__(curl_global_init) *global_init;
    __typeof__(curl_easy_init) *easy_init;
    __typeof__(curl_easy_cleanup) *easy_cleanup;
    __typeof__(curl_easy_reset) *easy_reset;
    CURLcode (*easy_setopt)(CURL *handle, CURLoption option, ...);
    CURLcode (*easy_getinfo)(CURL *handle, CURLINFO info, ...);
    __typeof__(curl_easy_perform) *easy_perform;
    __typeof__(curl_easy_strerror) *easy_strerror;
    __typeof__(curl_slist_append) *slist_append;
    __typeof__(curl_slist_free_all) *slist_free_all;
} curl;

static struct {
    struct reason trouble;
    const char *key_id, *secret, *token, *region, *endpoint, *certificates;
    uint64_t attempts;
    pthread_key_t handles; /* each thread keeps its connection */
} account;

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && value[0] != '\0' ? value : otherwise;
}

static void load(void)
{
    account.key_id = setting("AWS_ACCESS_KEY_ID", NULL);
    account.secret = setting("AWS_SECRET_ACCESS_KEY", NULL);
    account.token = setting("AWS_SESSION_TOKEN", NULL);
    account.region = setting("AWS_REGION", setting("AWS_DEFAULT_REGION", "us-east-1"));
    account.endpoint = setting("AWS_ENDPOINT_URL_S3", setting("AWS_ENDPOINT_URL", NULL));
    account.certificates = setting("AWS_CA_BUNDLE", NULL);
    account.attempts = ATTEMPTS_DEFAULT;
    const char *attempts = setting("AWS_MAX_ATTEMPTS", NULL);
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    if (!account.key_id || !account.secret)
        fail(&account.trouble, 0, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set");
    else if (account.endpoint && strncasecmp(account.endpoint, "http://", 7) != 0 &&
             strncasecmp(account.endpoint, "https://", 8) != 0)
        fail(&account.trouble, 0, "AWS_ENDPOINT_URL must begin with https:// or http://");
    else if (attempts && (!parse_unsigned(attempts, 10, INT_MAX, &account.attempts) || account.attempts == 0))
        fail(&account.trouble, 0, "AWS_MAX_ATTEMPTS must be a number from 1");
    else if (!library)
        fail(&account.trouble, 0, "it needs libcurl: %s", dlerror());
    if (account.trouble.text[0] != '\0')
        return;
#define FIND(name) curl.name = dlsym(library, "curl_" #name)
    FIND(global_init), FIND(easy_init), FIND(easy_cleanup), FIND(easy_reset), FIND(easy_setopt);
    FIND(easy_getinfo), FIND(easy_perform), FIND(easy_strerror), FIND(slist_append), FIND(slist_free_all);
    if (sodium_init() < 0 || curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
        pthread_key_create(&account.handles, curl.easy_cleanup) != 0)
        fail(&account.trouble, 0, "libcurl does not start");
}

void s3_encode(char *target, size_t capacity, const char *text, bool keeps_slashes)
{
    for (const char *end = target + capacity - sizeof("%00"); *text != '\0' && target < end; text++) {
        bool is_plain = (*text >= '0' && *text <= '9') || ((*text | 0x20) >= 'a' && (*text | 0x20) <= 'z') ||
                        strchr(keeps_slashes ? "-._~/" : "-._~", *text);
        target += snprintf(target, sizeof("%00"), is_plain ? "%c" : "%%%02X", (unsigned char)*text);
    }
    *target = '\0';
}

const char *s3_element(const char *xml, const char *name, char *text, size_t capacity)
{
    static const char *const entities[] = {"&&amp;",  "<&lt;",   ">&gt;", "\"&quot;",
                                           "\"&#34;", "'&apos;", "'&#39;"};
    char tag[64];
    size_t length = 0;
    snprintf(tag, sizeof(tag), "<%s>", name);
    const char *at = xml ? strstr(xml, tag) : NULL;
    for (at = at ? at + strlen(tag) : NULL; at && *at != '\0' && *at != '<' && length + 1 < capacity;) {
        size_t i = 0;
        while (i < ARRAY_LENGTH(entities) && !starts_with(at, entities[i] + 1))
            i++;
        text[length++] = *(i < ARRAY_LENGTH(entities) ? entities[i] : at);
        at += i < ARRAY_LENGTH(entities) ? strlen(entities[i] + 1) : 1;
    }
    text[length] = '\0';
    return at;
}

/* Signing, by AWS Signature Version 4 */

struct address {
    const char *scheme, *host, *path, *query;
};

static struct address address_of(const struct s3_request *request, struct arena *arena)
{
    const char *place = store_bucket_of(request->directory);
    int bucket = (int)strcspn(place, "/");
    char *key = arena_allocate(arena, 4 * (size_t)PATH_MAX);
    if (request->name)
        s3_encode(key, 4 * (size_t)PATH_MAX, arena_print(arena, "%s/%s", place + bucket, request->name),
                  true);
    const char *query = request->query ? request->query : "";
    const char *service = account.endpoint
                              ? account.endpoint
                              : arena_print(arena, "https://s3.%s.amazonaws.com%s", account.region,
                                            strncmp(account.region, "cn-", 3) == 0 ? ".cn" : "");
    const char *host = strstr(service, "://") + strlen("://"), *base = host + strcspn(host, "/");
    const char *scheme = arena_print(arena, "%.*s", (int)(host - service), service);
    /* Amazon's certificate does not cover a name with dots. */
    if (!account.endpoint && !memchr(place, '.', (size_t)bucket))
        return (struct address){scheme, arena_print(arena, "%.*s.%s", bucket, place, host),
                                key[0] ? key : "/", query};
    return (struct address){
        scheme, arena_print(arena, "%.*s", (int)(base - host), host),
        arena_print(arena, "%.*s/%.*s%s", (int)strlen(base) - ends_with(base, "/"), base, bucket, place, key),
        query};
}

static void mix_in(unsigned char key[crypto_auth_hmacsha256_BYTES], const void *last, size_t length,
                   const char *text)
{
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, last, length);
    crypto_auth_hmacsha256_update(&state, (const unsigned char *)text, strlen(text));
    crypto_auth_hmacsha256_final(&state, key);
}

static struct curl_slist *sign(const struct s3_request *request, const struct address *address,
                               struct arena *arena)
{
    char now[32], hex[2 * crypto_hash_sha256_BYTES + 1];
    unsigned char digest[crypto_hash_sha256_BYTES];
    strftime(now, sizeof(now), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    const char *day = arena_print(arena, "%.8s", now),
               *scope = arena_print(arena, "%s/%s/s3/aws4_request", day, account.region);
    const char *names = account.token ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                                      : "host;x-amz-content-sha256;x-amz-date";
    const char *headers[] = {arena_print(arena, "host:%s", address->host), "x-amz-content-sha256:" UNSIGNED,
                             arena_print(arena, "x-amz-date:%s", now),
                             account.token ? arena_print(arena, "x-amz-security-token:%s", account.token)
                                           : NULL};
    const char *canonical =
        arena_print(arena, "%s\n%s\n%s\n", request->method, address->path, address->query);
    struct curl_slist *list = checked(curl.slist_append(NULL, "Expect:"));
    for (size_t i = 0; i < ARRAY_LENGTH(headers) && headers[i]; i++) {
        canonical = arena_print(arena, "%s%s\n", canonical, headers[i]);
        list = checked(curl.slist_append(list, headers[i]));
    }
    canonical = arena_print(arena, "%s\n%s\n" UNSIGNED, canonical, names);
    crypto_hash_sha256(digest, (const unsigned char *)canonical, strlen(canonical));
    const char *steps[] = {account.region, "s3", "aws4_request",
                           arena_print(arena, "AWS4-HMAC-SHA256\n%s\n%s\n%s", now, scope,
                                       sodium_bin2hex(hex, sizeof(hex), digest, sizeof(digest)))};
    const char *secret = arena_print(arena, "AWS4%s", account.secret);
    mix_in(digest, secret, strlen(secret), day);
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++)
        mix_in(digest, digest, sizeof(digest), steps[i]);
    return checked(curl.slist_append(
        list,
        arena_print(arena, "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                    account.key_id, scope, names, sodium_bin2hex(hex, sizeof(hex), digest, sizeof(digest)))));
}

/* One attempt */

struct transfer {
    struct s3_request *request;
    CURL *handle;
    uint64_t done;
    int file_error;
    FILE *answer;
};

static bool fills_file(const struct s3_request *request)
{
    return strcmp(request->method, "GET") == 0 && request->length > 0;
}

static long status_of(const struct transfer *transfer)
{
    long status = 0;
    curl.easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t count(struct transfer *transfer, ssize_t bytes, size_t failure)
{
    if (bytes < 0) {
        transfer->file_error = -errno;
        return failure;
    }
    transfer->done += (uint64_t)bytes;
    if (transfer->request->progress)
        *transfer->request->progress += (uint64_t)bytes;
    return (size_t)bytes;
}

static size_t on_wanted(char *room, size_t one, size_t length, void *context)
{
    struct transfer *transfer = context;
    const struct s3_request *request = transfer->request;
    length = min_u64(one * length, request->length - transfer->done);
    if (request->bytes)
        memcpy(room, (const char *)request->bytes + transfer->done, length);
    ssize_t got = request->bytes
                      ? (ssize_t)length
                      : pread(request->fd, room, length, (off_t)(request->offset + transfer->done));
    errno = got == 0 ? ENODATA : errno;
    return count(transfer, got == 0 && length > 0 ? -1 : got, CURL_READFUNC_ABORT);
}

static size_t on_body(char *bytes, size_t one, size_t length, void *context)
{
    struct transfer *transfer = context;
    const struct s3_request *request = transfer->request;
    length *= one;
    if (!fills_file(request) || status_of(transfer) >= 300)
        return (uint64_t)ftell(transfer->answer) > ANSWER_MAX ? 0
                                                              : fwrite(bytes, 1, length, transfer->answer);
    if (length > request->length - transfer->done)
        return 0;
    ssize_t written = pwrite(request->fd, bytes, length, (off_t)(request->offset + transfer->done));
    errno = written >= 0 ? ENOSPC : errno;
    return count(transfer, written == (ssize_t)length ? written : -1, 0);
}

static size_t on_header(char *line, size_t one, size_t length, void *context)
{
    const struct transfer *transfer = context;
    int name = (int)strlen("etag: "), rest = (int)(one * length) - name - (int)strlen("\r\n");
    if (rest > 0 && strncasecmp(line, "etag: ", (size_t)name) == 0)
        snprintf(transfer->request->etag, ETAG_MAX, "%.*s", rest, line + name);
    return one * length;
}

static CURLcode exchange(struct transfer *transfer, char *problem, long *status)
{
    struct s3_request *request = transfer->request;
    struct arena arena = {0};
    struct address address = address_of(request, &arena);
    struct curl_slist *headers = sign(request, &address, &arena);
    if (request->header)
        headers = checked(curl.slist_append(headers, request->header));
    CURL *handle = transfer->handle;
    curl.easy_setopt(handle, CURLOPT_URL,
                     arena_print(&arena, "%s%s%s%s%s", address.scheme, address.host, address.path,
                                 request->query ? "?" : "", address.query));
    curl.easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
    curl.easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl.easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, problem);
    curl.easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl.easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_UPLOAD, (long)(request->method[0] == 'P'));
    curl.easy_setopt(handle, CURLOPT_READFUNCTION, on_wanted);
    curl.easy_setopt(handle, CURLOPT_READDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->length);
    if (fills_file(request))
        curl.easy_setopt(
            handle, CURLOPT_RANGE,
            arena_print(&arena, "%lu-%lu", request->offset, request->offset + request->length - 1));
    if (account.certificates)
        curl.easy_setopt(handle, CURLOPT_CAINFO, account.certificates);
    CURLcode result = curl.easy_perform(handle);
    *status = status_of(transfer);
    curl.easy_reset(handle);
    curl.slist_free_all(headers);
    arena_free(&arena);
    return result;
}

/* -EAGAIN if another attempt may go better. */
static int judge(const struct s3_request *request, long status, struct reason *why)
{
    char code[64], message[REASON_MAX / 2];
    /* The answer to a POST may begin well, and end in an error. */
    bool has_failed =
        status >= 300 || (strcmp(request->method, "POST") == 0 && strstr(request->answer, "<Error>"));
    if (!has_failed)
        return 0;
    s3_element(request->answer, "Code", code, sizeof(code));
    s3_element(request->answer, "Message", message, sizeof(message));
    bool may_pass = status >= 500 ? status != 501
                                  : status < 300 || status == 408 || status == 409 || status == 429 ||
                                        strcmp(code, "RequestTimeout") == 0;
    bool is_elsewhere = status == 301 || strcmp(code, "AuthorizationHeaderMalformed") == 0;
    int error = may_pass                                             ? -EAGAIN
                : status == 412                                      ? -EEXIST
                : status == 404 && strcmp(code, "NoSuchBucket") != 0 ? -ENOENT
                : status == 403                                      ? -EACCES
                                                                     : -EIO;
    return fail(why, error, "%s%s%s (HTTP status %ld)%s", code[0] ? code : "no reason given",
                message[0] ? ": " : "", message, status, is_elsewhere ? "; is AWS_REGION the bucket's?" : "");
}

static int attempt(struct s3_request *request, CURL *handle, struct reason *why)
{
    char problem[CURL_ERROR_SIZE] = "";
    free(request->answer);
    request->etag[0] = '\0';
    struct transfer transfer = {request, handle,
                                .answer = checked(open_memstream(&request->answer, &request->answer_length))};
    long status = 0;
    CURLcode result = exchange(&transfer, problem, &status);
    checked(fclose(transfer.answer) == 0 ? request->answer : NULL);
    if (transfer.file_error < 0)
        return fail(why, transfer.file_error, "its copy in %s fails: %s", request->directory,
                    errno_text(transfer.file_error));
    if (result != CURLE_OK && status < 300)
        return fail(
            why, result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_URL_MALFORMAT ? -EIO : -EAGAIN,
            "%s", problem[0] ? problem : curl.easy_strerror(result));
    int error = judge(request, status, why);
    return error == 0 && fills_file(request) && transfer.done < request->length
               ? fail(why, -EBADMSG, "it is too short")
               : error;
}

int s3_prepare(struct reason *why)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return fail(why, account.trouble.text[0] != '\0' ? -EINVAL : 0, "%s", account.trouble.text);
}

int s3_perform(struct s3_request *request, struct reason *why)
{
    request->answer = NULL;
    int error = s3_prepare(why) < 0 ? -EINVAL : -EAGAIN;
    if (error == -EAGAIN && !pthread_getspecific(account.handles))
        pthread_setspecific(account.handles, checked(curl.easy_init()));
    int64_t pause = PAUSE_FIRST;
    for (uint64_t made = 0; error == -EAGAIN && made < account.attempts; made++) {
        /* By chance, or all nodes would come back at once. */
        clock_nap(made == 0
                      ? 0
                      : pause / 2 + randombytes_uniform((uint32_t)(pause / 2 / MICROSECOND)) * MICROSECOND);
        pause = made == 0 ? pause : (int64_t)min_u64(2 * (uint64_t)pause, PAUSE_LONGEST);
        error = attempt(request, pthread_getspecific(account.handles), why);
    }
    const char *verb = request->method[0] == 'G' ? "read" : request->method[0] == 'D' ? "remove" : "write";
    return error == 0 ? 0
                      : fail(why, error == -EAGAIN ? -EREMOTEIO : error, "cannot %s s3://%s%s%s: %s", verb,
                             store_bucket_of(request->directory), request->name ? "/" : "",
                             request->name ? request->name : "", why->text);
}

void s3_hang_up(void)
{
    if (s3_prepare(&(struct reason){""}) < 0)
        return;
    curl.easy_cleanup(pthread_getspecific(account.handles));
    pthread_setspecific(account.handles, NULL);
}
