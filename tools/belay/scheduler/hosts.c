#include "tools/belay/scheduler/hosts.h"

#include "proto/control/control.h"
#include "tools/belay/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int parse_slots(const char *text, uint32_t *slots, struct reason *why)
{
    uint64_t value;
    if (!parse_unsigned(text, 10, JOB_RANKS_MAX, &value))
        return fail(why, -EINVAL, "a host has 0 to %d slots, and not \"%s\"", JOB_RANKS_MAX, text);
    *slots = (uint32_t)value;
    return 0;
}

static int check_name(const char *name, struct reason *why)
{
    if (name[0] == '\0' || name[0] == '-' || strlen(name) >= NODE_NAME_MAX)
        return fail(why, -EINVAL, "\"%s\" is not a host's name", name);
    for (const char *at = name; *at != '\0'; at += printable_length(at))
        if (printable_length(at) == 0 || strchr("=,\"'^", *at))
            return fail(why, -EINVAL, "\"%s\" is not a host's name", name);
    return 0;
}

/* `given` has what was said of it apart from the word. One with no slots is left out. */
static int add(struct hosts *hosts, char *word, struct host given, struct reason *why)
{
    char *colon = strchr(word, ':');
    int error = 0;
    if (colon && !strchr(colon + 1, ':')) { /* an IPv6 address has more */
        *colon = '\0';
        error = parse_slots(colon + 1, &given.slots, why);
        given.has_slots = true;
    }
    if (error < 0 || (error = check_name(word, why)) < 0 || (given.has_slots && given.slots == 0))
        return error;
    given.slots = given.has_slots ? given.slots : 1;
    for (struct host *host = hosts->list; host < hosts->list + hosts->count; host++) {
        if (strcasecmp(host->name, word) == 0) {
            host->slots += given.slots;
            host->ranks_max =
                host->ranks_max > 0 && given.ranks_max > 0 ? host->ranks_max + given.ranks_max : 0;
            host->has_slots = true;
            return 0;
        }
    }
    struct host *list =
        hosts->count == JOB_NODES_MAX ? NULL : reallocarray(hosts->list, hosts->count + 1, sizeof(*list));
    if (!list)
        return fail(why, -E2BIG, "a job can have %d hosts", JOB_NODES_MAX);
    hosts->list = list;
    list[hosts->count] = given;
    copy_text(list[hosts->count++].name, NODE_NAME_MAX, word);
    return 0;
}

int hosts_add_list(struct hosts *hosts, const char *text, struct reason *why)
{
    char *copy = strdup(text), *rest = NULL;
    int error = fail(why, -EINVAL, "it names no host");
    for (char *word = copy ? strtok_r(copy, "," BLANKS, &rest) : NULL; word;
         word = strtok_r(NULL, "," BLANKS, &rest))
        if ((error = add(hosts, word, (struct host){.slots = 0}, why)) < 0)
            break;
    free(copy);
    return error == 0 && hosts->count == 0 ? fail(why, -EINVAL, "it names no host with a slot") : error;
}

static bool is_among(const char *key, const char *const *names)
{
    while (*names && strcasecmp(key, *names) != 0)
        names++;
    return *names;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static int take_key(const char *key, const char *value, struct host *host, const char **user,
                    struct reason *why)
{
    uint64_t port;
    if (is_among(key, NAMES("slots", "cpu", "count"))) {
        host->has_slots = true;
        return parse_slots(value, &host->slots, why);
    }
    if (is_among(key, NAMES("max_slots", "max-slots", "slots_max", "slots-max", "cpu_max", "cpu-max",
                            "count_max", "count-max")))
        return parse_slots(value, &host->ranks_max, why);
    if (is_among(key, NAMES("user", "username", "user-name", "user_name")))
        *user = value;
    else if (is_among(key, NAMES("ifhn", "binding")))
        complain(0, "ignoring %s= in the hostfile: BELAY_INTERFACE and --bind-to hold for all hosts", key);
    else if (strcasecmp(key, "port") != 0)
        return fail(why, -EINVAL, "\"%s\" follows the host; a line is HOST, HOST:N or HOST slots=N", key);
    else if (parse_unsigned(value, 10, UINT16_MAX, &port) && port > 0)
        host->port = (uint16_t)port;
    else
        return fail(why, -EINVAL, "\"%s\" is not a port", value);
    return 0;
}

static int add_line(struct hosts *hosts, char *line, struct reason *why)
{
    line[strcspn(line, "#")] = '\0';
    char *rest = NULL, *name = strtok_r(line, BLANKS, &rest), word[2 * NODE_NAME_MAX];
    const char *user = NULL;
    struct host host = {.slots = 0};
    for (char *key; name && (key = strtok_r(NULL, "=" BLANKS, &rest));) {
        const char *value = strtok_r(NULL, "=" BLANKS, &rest);
        if (take_key(key, value ? value : "", &host, &user, why) < 0)
            return -EINVAL;
    }
    if (!name)
        return 0;
    host.slots = host.has_slots ? host.slots : host.ranks_max;
    host.has_slots |= host.ranks_max > 0;
    snprintf(word, sizeof(word), "%s%s%s", user ? user : "", user ? "@" : "", name);
    return add(hosts, word, host, why);
}

int hosts_add_file(struct hosts *hosts, const char *path, struct reason *why)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(why, "cannot read %s", path);
    char *line = NULL;
    size_t room = 0;
    int error = 0;
    unsigned number = 0;
    for (ssize_t length; error == 0 && (length = getline(&line, &room, file)) >= 0;) {
        bool has_mark = number++ == 0 && strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0;
        if ((error = check_text_line(line, (size_t)length, why)) == 0)
            error = add_line(hosts, line + (has_mark ? strlen(BYTE_ORDER_MARK) : 0), why);
    }
    if (error < 0)
        fail(why, error, "%s, line %u: %s", path, number, why->text);
    else if (ferror(file))
        error = fail_errno(why, "cannot read %s", path);
    else if (hosts->count == 0)
        error = fail(why, -EINVAL, "%s names no host with a slot", path);
    free(line);
    fclose(file);
    return error;
}

bool host_names_match(const char *a, const char *b, bool may_be_short)
{
    size_t length = strcspn(a, ".");
    return strcasecmp(a, b) == 0 || (may_be_short && length == strcspn(b, ".") &&
                                     strncasecmp(a, b, length) == 0 && a[length] != b[length]);
}

bool host_is_this_machine(const struct host *host)
{
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, HOST_NAME_MAX);
    return host->port == 0 && (is_among(host->name, NAMES("localhost", "127.0.0.1", "::1")) ||
                               host_names_match(host->name, own, true));
}

void hosts_filter(struct hosts *hosts, const struct hosts *named, bool keeps_named)
{
    size_t kept = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        size_t at = 0;
        while (at < named->count && strcasecmp(named->list[at].name, hosts->list[i].name) != 0)
            at++;
        if ((at < named->count) == keeps_named)
            hosts->list[kept++] = hosts->list[i];
    }
    hosts->count = kept;
}

void hosts_share(const uint32_t *slots, size_t count, bool fills, uint32_t size, uint32_t *ranks)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += slots[i];
    uint64_t slots_so_far = 0, given = 0;
    for (size_t i = 0; i < count && total > 0; i++) {
        slots_so_far += slots[i];
        uint64_t due =
            fills && size <= total ? min_u64(slots_so_far, size) : (slots_so_far * size + total - 1) / total;
        ranks[i] = (uint32_t)(due - given);
        given = due;
    }
}
