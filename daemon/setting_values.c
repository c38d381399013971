#include "daemon/setting_values.h"

#include "proto/base/io.h"
#include "proto/base/units.h"

#include <errno.h>
#include <grp.h>
#include <numa.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_FILE_MIN 32
#define KEY_FILE_MAX 4096

static void *field(const struct setting *setting, struct settings *result)
{
    return (char *)result + setting->offset;
}

static bool parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *value)
{
    bool is_hexadecimal = strncasecmp(text, "0x", 2) == 0;
    return parse_unsigned(text + (is_hexadecimal ? 2 : 0), is_hexadecimal ? 16 : 10, max, value) &&
           *value >= min;
}

/* "A" or "A-B", in the first `length` bytes. */
static bool parse_range(const char *text, size_t length, uint64_t min, uint64_t max, uint64_t range[2])
{
    char copy[64], first[24], last[24], extra;
    copy_text(copy, min_u64(length + 1, sizeof(copy)), text);
    int found = sscanf(copy, " %23[0-9] %c", first, &extra);
    if (found == 2 && sscanf(copy, " %*[0-9] - %23[0-9] %c", last, &extra) != 1)
        return false;
    return found > 0 && length < sizeof(copy) && parse_number(first, min, max, &range[0]) &&
           parse_number(found == 2 ? last : first, range[0], max, &range[1]);
}

static bool means_no_limit(const char *text)
{
    return strcasecmp(text, "unlimited") == 0 || strcasecmp(text, "infinity") == 0;
}

SETTING_READER(read_text)
{
    if (strlen(text) > setting->max)
        return fail(why, -EINVAL, "it can have %lu bytes", setting->max);
    *(const char **)field(setting, result) = text;
    return 0;
}

SETTING_READER(read_int)
{
    uint64_t value;
    if (!parse_number(text, setting->min, setting->max, &value))
        return fail(why, -EINVAL, "it must be a number from %lu to %lu", setting->min, setting->max);
    *(int *)field(setting, result) = (int)value;
    return 0;
}

SETTING_READER(read_count_limit)
{
    uint64_t value = UINT64_MAX;
    if (!means_no_limit(text) && !parse_number(text, 1, UINT32_MAX, &value))
        return fail(why, -EINVAL, "it must be a whole number from 1, or \"unlimited\"");
    *(uint64_t *)field(setting, result) = value;
    return 0;
}

SETTING_READER(read_size_limit)
{
    double bytes = parse_bytes(text);
    if (!means_no_limit(text) && !(bytes >= (double)setting->min && bytes <= (double)INT64_MAX))
        return fail(why, -EINVAL, "it must be a size from %luM, such as 512M or 2T, or \"unlimited\"",
                    setting->min / MIB);
    *(uint64_t *)field(setting, result) = means_no_limit(text) ? UINT64_MAX : (uint64_t)bytes;
    return 0;
}

SETTING_READER(read_seconds)
{
    double seconds = parse_milliseconds(text) / 1e3;
    if (!(seconds >= (double)setting->min && seconds <= (double)setting->max))
        return fail(why, -EINVAL, "it must be a time from %lus to %lus, such as 30s or 10m", setting->min,
                    setting->max);
    *(double *)field(setting, result) = seconds;
    return 0;
}

SETTING_READER(read_group)
{
    uint64_t number;
    const struct group *group = getgrnam(text);
    if (!group && !parse_unsigned(text, 10, NO_GROUP - 1, &number))
        return fail(why, -EINVAL, "there is no such group");
    *(gid_t *)field(setting, result) = group ? group->gr_gid : (gid_t)number;
    return 0;
}

SETTING_READER(read_cpus)
{
    cpu_set_t *cpus = field(setting, result);
    uint64_t last = min_u64((uint64_t)sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE) - 1, range[2];
    CPU_ZERO(cpus);
    for (const char *at = text; strcasecmp(text, "auto") != 0; at += strcspn(at, ",") + 1) {
        if (!parse_range(at, strcspn(at, ","), 0, last, range))
            return fail(why, -EINVAL,
                        "it must be \"auto\", or a CPU or a list such as 0,2-3; this machine has 0 to %lu",
                        last);
        for (uint64_t cpu = range[0]; cpu <= range[1]; cpu++)
            CPU_SET(cpu, cpus);
        if (!strchr(at, ','))
            break;
    }
    return 0;
}

SETTING_READER(read_numa_node)
{
    int error = read_int(setting, text, result, why);
    if (error == 0 && (numa_available() < 0 || result->engine.driver.numa_node > numa_max_node()))
        return fail(why, -EINVAL, "this machine has no NUMA node %d", result->engine.driver.numa_node);
    return error;
}

/* Any bytes will do, so that `head -c 32 /dev/urandom` makes one. An editor's line ending is not part of it.
 */
SETTING_READER(read_key)
{
    (void)setting;
    char bytes[KEY_FILE_MAX + 2];
    struct stat status;
    ssize_t length = stat(text, &status) < 0 ? -errno : read_text_file(text, bytes, sizeof(bytes));
    if (length < 0)
        return fail(why, (int)length, "it cannot be read: %s", errno_text((int)length));
    if (status.st_mode & S_IRWXO)
        return fail(why, -EACCES, "other users can use that file; chmod 600 it");
    if (length < KEY_FILE_MIN || length > KEY_FILE_MAX)
        return fail(why, -EINVAL, "a key has %d to %d bytes; `head -c 32 /dev/urandom` makes one",
                    KEY_FILE_MIN, KEY_FILE_MAX);
    while (length > 0 && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    crypto_hash_sha256(result->engine.key, (unsigned char *)bytes, (size_t)length);
    sodium_memzero(bytes, sizeof(bytes));
    result->engine.has_key = true;
    return 0;
}

SETTING_READER(read_ports)
{
    (void)setting;
    uint64_t range[2];
    if (!parse_range(text, strlen(text), 1, UINT16_MAX, range))
        return fail(why, -EINVAL, "it must be a port, or a range such as 7400-7499");
    result->engine.first_port = (int)range[0];
    result->engine.last_port = (int)range[1];
    return 0;
}
