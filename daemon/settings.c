#include "daemon/settings.h"

#include "proto/base/io.h"

#include <errno.h>
#include <numa.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define KEY_FILE_MIN 32
#define KEY_FILE_MAX 4096

static int read_number(const char *text, uint64_t min, uint64_t max, int *number, struct reason *why)
{
    uint64_t value;
    bool is_hexadecimal = strncasecmp(text, "0x", 2) == 0;
    if (!parse_unsigned(text + (is_hexadecimal ? 2 : 0), is_hexadecimal ? 16 : 10, max, &value) ||
        value < min)
        return fail(why, -EINVAL, "it must be a number from %lu to %lu", min, max);
    *number = (int)value;
    return 0;
}

/* Any bytes will do, so that `head -c 32 /dev/urandom` makes one. An editor's line ending is not part of it.
 */
static int read_key(const char *path, struct engine_settings *settings, struct reason *why)
{
    char bytes[KEY_FILE_MAX + 2];
    struct stat status;
    ssize_t length = stat(path, &status) < 0 ? -errno : read_text_file(path, bytes, sizeof(bytes));
    if (length < 0)
        return fail(why, (int)length, "it cannot be read: %s", errno_text((int)length));
    if (status.st_mode & S_IRWXO)
        return fail(why, -EACCES, "other users can use that file; chmod 600 it");
    if (length < KEY_FILE_MIN || length > KEY_FILE_MAX)
        return fail(why, -EINVAL, "a key has %d to %d bytes; `head -c 32 /dev/urandom` makes one",
                    KEY_FILE_MIN, KEY_FILE_MAX);
    while (length > 0 && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    crypto_hash_sha256(settings->key, (unsigned char *)bytes, (size_t)length);
    sodium_memzero(bytes, sizeof(bytes));
    settings->has_key = true;
    return 0;
}

static int read_interface(const char *text, struct engine_settings *settings, struct reason *why)
{
    (void)why;
    settings->interface = text;
    return 0;
}

static int read_ports(const char *text, struct engine_settings *settings, struct reason *why)
{
    char first[16];
    size_t length = strcspn(text, "-");
    copy_text(first, min_u64(length + 1, sizeof(first)), text);
    if (read_number(first, 1, UINT16_MAX, &settings->first_port, why) < 0 ||
        read_number(text[length] ? text + length + 1 : text, (uint64_t)settings->first_port, UINT16_MAX,
                    &settings->last_port, why) < 0)
        return fail(why, -EINVAL, "it must be a port, or a range such as 7400-7499");
    return 0;
}

static int read_device(const char *text, struct engine_settings *settings, struct reason *why)
{
    (void)why;
    settings->driver.device = text;
    return 0;
}

#define NUMBER(field, min, max) NULL, offsetof(struct engine_settings, driver.field), min, max

static const struct {
    const char *option, *value, *variable, *help;
    int (*read)(const char *text, struct engine_settings *settings, struct reason *why);
    size_t offset;
    uint64_t min, max;
} table[SETTING_COUNT] = {
    {"key", "FILE", "BELAY_KEY", "the cluster's shared key (default: each job brings its own)", read_key, 0,
     0, 0},
    {"interface", "NAME", "BELAY_INTERFACE", "where other daemons reach this one (default: all)",
     read_interface, 0, 0, 0},
    {"ports", "A[-B]", "BELAY_PORTS", "the TCP ports that it may listen on (default: any)", read_ports, 0, 0,
     0},
    {"device", "NAME", "BELAY_DEVICE", "the verbs device (default: the fastest that is up)", read_device, 0,
     0, 0},
    {"device-port", "N", "BELAY_DEVICE_PORT", "its port (default: the same)", NUMBER(port, 1, UINT8_MAX)},
    {"gid-index", "N", "BELAY_GID_INDEX", "its address (default: for RoCE, a routable v2 one)",
     NUMBER(gid_index, 0, UINT8_MAX)},
    {"pkey", "N", "BELAY_PKEY", "the partition key (default: the port's first)",
     NUMBER(partition_key, 1, UINT16_MAX)},
    {"service-level", "N", "BELAY_SERVICE_LEVEL", "0 to 15 (default: 0)", NUMBER(service_level, 0, 15)},
    {"numa-node", "N", "BELAY_NUMA_NODE", "of the device (default: what the kernel says)",
     NUMBER(numa_node, 0, 1023)},
};

void settings_list_options(struct option *options)
{
    for (int i = 0; i < SETTING_COUNT; i++)
        options[i] = (struct option){table[i].option, required_argument, NULL, SETTING_OPTION + i};
}

void settings_print_help(FILE *stream)
{
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        char option[32];
        snprintf(option, sizeof(option), "--%s %s", table[i].option, table[i].value);
        fprintf(stream, "  %-19s%-21s%s\n", option, table[i].variable, table[i].help);
    }
}

int settings_read(const char *const given[SETTING_COUNT], struct engine_settings *settings,
                  struct reason *why)
{
    *settings = (struct engine_settings){
        .driver = {NULL, DRIVER_CHOOSES, DRIVER_CHOOSES, DRIVER_CHOOSES, DRIVER_CHOOSES, DRIVER_CHOOSES, 0}};
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const char *text = given[i] ? given[i] : getenv(table[i].variable);
        if (!text || (!given[i] && text[0] == '\0'))
            continue;
        int error = table[i].read ? table[i].read(text, settings, why)
                                  : read_number(text, table[i].min, table[i].max,
                                                (int *)((char *)settings + table[i].offset), why);
        if (error < 0)
            return fail(why, error, "%s%s is \"%s\": %s", given[i] ? "--" : "",
                        given[i] ? table[i].option : table[i].variable, text, why->text);
    }
    int node = settings->driver.numa_node;
    if (node != DRIVER_CHOOSES && (numa_available() < 0 || node > numa_max_node()))
        return fail(why, -EINVAL, "this machine has no NUMA node %d", node);
    return 0;
}
