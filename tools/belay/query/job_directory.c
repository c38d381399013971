#include "tools/belay/query/job_directory.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"
#include "proto/control/address.h"
#include "proto/control/hello.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/detached.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

void job_directory_of_step(const char *directory, uint32_t number, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, number == 1 ? "%s" : "%s/step-%u", directory, number);
}

void job_directory_follow_steps(char directory[PATH_MAX])
{
    char path[PATH_MAX];
    uint32_t last = 1;
    while (job_directory_of_step(directory, last + 1, path), is_directory(path))
        last++;
    job_directory_of_step(directory, last, path);
    copy_text(directory, PATH_MAX, path);
}

static bool holds_job(const char *directory, const char *name)
{
    static struct manifest manifest;
    struct reason ignored;
    char path[PATH_MAX], detached[JOB_NAME_MAX];
    if (read_text_file(detached_path(directory, DETACHED_NAME, path), detached, sizeof(detached)) > 0 &&
        strcmp(detached, name) == 0)
        return true;
    uint32_t *generations = NULL;
    bool is_read = false;
    for (ssize_t i = store_list(directory, &generations, &ignored); i > 0 && !is_read; i--)
        is_read = store_read_manifest(directory, generations[i - 1], &manifest, &ignored) == 0;
    free(generations);
    manifest_free(&manifest);
    return is_read && strcmp(manifest.job.name, name) == 0;
}

/* In the directories right below the working one. */
static bool search(const char *name, char found[PATH_MAX])
{
    glob_t locks = {0};
    glob("{*,*/step-*}/lock", GLOB_BRACE, NULL, &locks);
    size_t root = 0;
    for (size_t i = 0; i < locks.gl_pathc; i++) {
        char *directory = locks.gl_pathv[i];
        *strrchr(directory, '/') = '\0';
        if (!holds_job(directory, name))
            continue;
        if (root > 0 && (strcspn(directory, "/") != root || strncmp(directory, found, root) != 0))
            usage_error("both %s and %s hold a job \"%s\"; give the directory", found, directory, name);
        if (root == 0 || strverscmp(directory, found) > 0)
            copy_text(found, PATH_MAX, directory);
        root = strcspn(directory, "/");
    }
    globfree(&locks);
    return root > 0;
}

static bool ask_daemon(const char *name, char found[PATH_MAX])
{
    struct reason ignored;
    struct control_message message;
    control_init(&message, CONTROL_STATUS);
    copy_text(message.job.name, sizeof(message.job.name), name);
    char address[SOCKET_ADDRESS_MAX];
    int daemon = daemon_address(address, &ignored) < 0 ? -1 : daemon_open(address, &ignored);
    bool is_running =
        daemon >= 0 && control_call(daemon, &message, &ignored) == 0 && message.type == CONTROL_JOB_INFO;
    close_fd(&daemon);
    if (is_running)
        copy_text(found, PATH_MAX, message.text);
    return is_running;
}

void job_directory_of_bucket(const char *url, const char *root, char directory[PATH_MAX])
{
    struct reason why;
    char path[PATH_MAX];
    if (bucket_directory(url, root, path, &why) < 0 || absolute_path(path, directory, &why) < 0)
        usage_error("%s", why.text);
}

const char *job_directory_name(const char *directory)
{
    static char url[PATH_MAX];
    if (store_bucket_of(directory))
        snprintf(url, sizeof(url), BUCKET_SCHEME "%s", store_bucket_of(directory));
    return store_bucket_of(directory) ? url : directory;
}

const char *job_directory_find(const char *given)
{
    static char found[PATH_MAX];
    if (bucket_is_url(given)) {
        job_directory_of_bucket(given, NULL, found);
        return found;
    }
    bool may_be_name = job_name_validate(given, &(struct reason){""}) == 0;
    snprintf(found, sizeof(found), "%s/lock", given);
    /* A job may well be called as a directory of its data is. */
    if (may_be_name && access(found, F_OK) < 0 && (ask_daemon(given, found) || search(given, found)))
        return found;
    snprintf(found, sizeof(found), "%s.belay", given);
    if (!may_be_name || is_directory(given) || !is_directory(found))
        copy_text(found, sizeof(found), given);
    job_directory_follow_steps(found);
    return strlen(given) < sizeof(found) ? found : given;
}
