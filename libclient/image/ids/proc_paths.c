#include "libclient/image/ids/proc_paths.h"

#include "libclient/image/glibc.h"
#include "libclient/image/x86_64/stacks.h"
#include "proto/files/file_calls.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct program_file program_file;
STATIC_THREAD_LOCAL bool proc_paths_keep_thread_ids;

void proc_paths_begin(void)
{
    if (readlink("/proc/self/exe", program_file.path, sizeof(program_file.path) - 1) > 0)
        stat("/proc/self/exe", &program_file.status);
    /* The dynamic linker reads that link itself, when it first needs the program's $ORIGIN, and keeps the
     * answer. */
    dlopen_as_program("$ORIGIN/", RTLD_LAZY | RTLD_NOLOAD);
    dlerror();
}

/* Copies a leading id as `convert` gives it, and returns the rest. */
static const char *copy_id(const char *path, char **end, int32_t (*convert)(enum id_kind, int32_t))
{
    size_t digits = strspn(path, "0123456789");
    if (digits == 0 || digits > 9 || (path[digits] != '/' && path[digits] != '\0'))
        return path;
    *end += sprintf(*end, "%d", convert(ID_OF_PROCESS, (int32_t)strtol(path, NULL, 10)));
    return path + digits;
}

static const char *convert_ids(const char *path, char room[PATH_MAX],
                               int32_t (*convert)(enum id_kind, int32_t))
{
    char *end = stpcpy(room, "/proc/");
    const char *rest = copy_id(path + strlen("/proc/"), &end, convert);
    const char *task = starts_with(rest, "self/task/") ? "self/task/"
                       : starts_with(rest, "/task/")   ? "/task/"
                                                       : NULL;
    if (task && !proc_paths_keep_thread_ids) {
        end = stpcpy(end, task);
        rest = copy_id(rest + strlen(task), &end, convert);
    }
    copy_text(end, PATH_MAX - (size_t)(end - room), rest);
    return room;
}

/* `path` has real ids. */
static bool is_hidden_program(const char *path)
{
    char own[32];
    snprintf(own, sizeof(own), "/proc/%d/exe", real_pid());
    return program_file.is_hidden && (strcmp(path, "/proc/self/exe") == 0 ||
                                      strcmp(path, "/proc/thread-self/exe") == 0 || strcmp(path, own) == 0);
}

const char *proc_paths_translate(const char *path, bool follows, char room[PATH_MAX])
{
    return is_hidden_program(convert_ids(path, room, id_real)) && follows
               ? homes_translate(&board->homes, program_file.path, room)
               : room;
}

const char *proc_paths_as_seen(const char *path, char room[PATH_MAX])
{
    return convert_ids(path, room, id_seen);
}

long proc_paths_read_link(const char *path, char *target, size_t capacity)
{
    char room[PATH_MAX];
    const char *answer = room;
    if (!proc_paths_covers(path))
        return 0;
    if (strcmp(path, "/proc/self") == 0)
        snprintf(room, sizeof(room), "%d", getpid());
    else if (strcmp(path, "/proc/thread-self") == 0)
        snprintf(room, sizeof(room), "%d/task/%d", getpid(), gettid());
    else if (is_hidden_program(convert_ids(path, room, id_real)))
        answer = homes_translate(&board->homes, program_file.path, room);
    else
        return 0;
    size_t length = min_u64(strlen(answer), capacity);
    memcpy(target, answer, length); // NOLINT(bugprone-not-null-terminated-result)
    return (long)length;
}

static bool lists_threads(int fd)
{
    char link[DESCRIPTOR_PATH_MAX], path[32] = "";
    descriptor_path(fd, link);
    raw_syscall(SYS_readlink, (long)link, (long)path, sizeof(path) - 1);
    return starts_with(path, "/proc/") && ends_with(path, "/task");
}

/* An id may need more digits than its entry has room for. A copy must last until its own stream's next. */
static struct dirent *room_for_entry(int fd)
{
    static struct room {
        struct room *next;
        int fd;
        struct dirent entry;
    } * _Atomic rooms;
    struct room *room = rooms;
    while (room && room->fd != fd)
        room = room->next;
    if (!room && (room = calloc(1, sizeof(*room)))) {
        room->fd = fd;
        while (!atomic_compare_exchange_weak(&rooms, &room->next, room))
            continue;
    }
    return room ? &room->entry : NULL;
}

/* An id that a listing gives must be one that paths and calls take. */
EXPORT struct dirent *readdir(DIR *directory)
{
    struct dirent *entry = NEXT(readdir)(directory);
    if (!entry || !ids_have_changed() || proc_paths_keep_thread_ids || entry->d_type != DT_DIR ||
        entry->d_name[strspn(entry->d_name, "0123456789")] != '\0' || !lists_threads(dirfd(directory)))
        return entry;
    struct dirent *copy = room_for_entry(dirfd(directory));
    if (copy) {
        memcpy(copy, entry, offsetof(struct dirent, d_name));
        sprintf(copy->d_name, "%d", id_seen(ID_OF_THREAD, (int32_t)strtol(entry->d_name, NULL, 10)));
    }
    return copy;
}

EXPORT struct dirent64 *readdir64(DIR *directory)
{
    return (struct dirent64 *)readdir(directory);
}
