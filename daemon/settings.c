#include "daemon/settings.h"

#include "daemon/ini_file.h"
#include "daemon/log.h"
#include "daemon/setting_values.h"
#include "proto/base/environment.h"

#include <ctype.h>
#include <errno.h>

#include <stdlib.h>
#include <string.h>

#define AT(field) offsetof(struct settings, field)

struct settings settings;

static const struct live_settings defaults = {
    .admin_group = NO_GROUP,
    .client_timeout = 10,
    .limits = {[LIMIT_JOBS] = 1024,
               [LIMIT_ENDPOINTS] = 8192,
               [LIMIT_CONNECTIONS] = 20000,
               [LIMIT_SHARED_MEMORY] = 16384 * GIB},
};

static const struct setting table[SETTING_COUNT] = {
    [SETTING_SOCKET] = {"daemon", "socket", "ADDRESS", ENV_SOCKET, "a path, or @name (default: the system's)",
                        read_text, AT(socket), 0, PATH_MAX},
    {"daemon", "admin-group", "GROUP", NULL, "whose members may see and save all jobs, as root may",
     read_group, AT(live.admin_group), 0, 0},
    {"daemon", "engine-cpu", "LIST", "BELAY_ENGINE_CPU", "where the engine runs (default: near the NIC)",
     read_cpus, AT(engine.cpus), 0, 0},
    {"daemon", "client-timeout", "TIME", NULL, "for a new connection to say something (default: 10s)",
     read_seconds, AT(live.client_timeout), 1, 86400},

    {"network", "key", "FILE", "BELAY_KEY", "the cluster's shared key (default: each job brings its own)",
     read_key, 0, 0, 0},
    {"network", "interface", "LIST", "BELAY_INTERFACE", "where other daemons reach this one (default: all)",
     read_text, AT(engine.interface), 0, PATH_MAX},
    {"network", "ports", "A[-B]", "BELAY_PORTS", "the TCP ports that it may listen on (default: any)",
     read_ports, 0, 0, 0},
    {"network", "device", "LIST", "BELAY_DEVICE", "the devices (default: the fastest that are up)", read_text,
     AT(engine.driver.device), 0, PATH_MAX},
    {"network", "device-port", "N", "BELAY_DEVICE_PORT", "its port (default: the same)", read_int,
     AT(engine.driver.port), 1, UINT8_MAX},
    {"network", "gid-index", "N", "BELAY_GID_INDEX", "its address (default: for RoCE, a routable v2 one)",
     read_int, AT(engine.driver.gid_index), 0, UINT8_MAX},
    {"network", "pkey", "N", "BELAY_PKEY", "the partition key (default: the first with full membership)",
     read_int, AT(engine.driver.partition_key), 1, UINT16_MAX},
    {"network", "service-level", "N", "BELAY_SERVICE_LEVEL", "0 to 15 (default: 0)", read_int,
     AT(engine.driver.service_level), 0, 15},
    {"network", "traffic-class", "N", "BELAY_TRAFFIC_CLASS",
     "0 to 255; for RoCE, 4 times the DSCP, plus ECN (default: 0)", read_int, AT(engine.driver.traffic_class),
     0, UINT8_MAX},
    {"network", "numa-node", "N", "BELAY_NUMA_NODE", "of the device (default: what the kernel says)",
     read_numa_node, AT(engine.driver.numa_node), 0, 1023},
    {"network", "provider", "NAME", "BELAY_PROVIDER",
     "libfabric's (default: efa, cxi or opx, if there is one)", read_text, AT(engine.driver.provider), 0,
     PATH_MAX},
    {"network", "threads", "N", "BELAY_ENGINE_THREADS",
     "the most that the engine uses (default: by the spare CPUs)", read_int, AT(engine.threads), 1,
     ENGINE_THREADS_MAX},

    {"limits", "jobs", "N", NULL, "for each user (default: 1024)", read_count_limit,
     AT(live.limits[LIMIT_JOBS]), 0, 0},
    {"limits", "endpoints", "N", NULL, "ranks and guests, for each user (default: 8192)", read_count_limit,
     AT(live.limits[LIMIT_ENDPOINTS]), 0, 0},
    {"limits", "connections", "N", NULL, "for each user; a rank has two (default: 20000)", read_count_limit,
     AT(live.limits[LIMIT_CONNECTIONS]), 0, 0},
    {"limits", "shared-memory", "SIZE", NULL,
     "shared heap and queues between nodes, for each user (default: 16T)", read_size_limit,
     AT(live.limits[LIMIT_SHARED_MEMORY]), MIB, 0},
    {"limits", "lanes", "N", ENV_LANES, "for each rank; 0 turns them off (default: 32)", read_int,
     AT(engine.limits.rank_lanes), 0, LANES_MAX},
    {"limits", "user-lanes", "N", NULL, "for each user (default: 8192)", read_count_limit,
     AT(engine.limits.user_lanes), 0, 0},
    {"limits", "node-lanes", "N", NULL, "for all users (default: 16384)", read_count_limit,
     AT(engine.limits.node_lanes), 0, 0},
};

void settings_list_options(struct option *options)
{
    for (int i = 0; i < SETTING_COUNT; i++)
        options[i] = (struct option){table[i].name, required_argument, NULL, SETTING_OPTION + i};
}

void settings_print_help(FILE *stream)
{
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        char option[32];
        snprintf(option, sizeof(option), "--%s %s", table[i].name, table[i].value);
        if (i == 0 || strcmp(table[i].section, table[i - 1].section) != 0)
            fprintf(stream, "\nSettings of [%s]:\n", table[i].section);
        fprintf(stream, "  %-23s%s%s%s\n", option, table[i].help, table[i].variable ? "; or $" : "",
                table[i].variable ? table[i].variable : "");
    }
}

static int apply(size_t index, const char *text, struct settings *result, struct reason *why)
{
    if (strlen(text) >= sizeof(result->texts[index]))
        return fail(why, -EINVAL, "it is too long");
    copy_text(result->texts[index], sizeof(result->texts[index]), text);
    return table[index].read(&table[index], result->texts[index], result, why);
}

/* In any letter case, and with an underscore or a space for each hyphen. */
static bool is_spelling_of(const char *key, const char *name)
{
    while (*name != '\0' &&
           (tolower((unsigned char)*key) == *name || (*name == '-' && (*key == '_' || *key == ' ')))) {
        key++;
        name++;
    }
    return *key == '\0' && *name == '\0';
}

struct file_reading {
    struct settings *result;
    unsigned lines[SETTING_COUNT]; /* where each was set */
};

static int on_entry(void *context, const struct ini_entry *entry, struct reason *why)
{
    struct file_reading *reading = context;
    size_t index = 0;
    while (index < SETTING_COUNT && !is_spelling_of(entry->key, table[index].name))
        index++;
    if (index == SETTING_COUNT)
        return fail(why, -EINVAL, "there is no setting \"%s\"; `belayd --help` lists them", entry->key);
    if (entry->section[0] != '\0' && strcasecmp(entry->section, table[index].section) != 0)
        return fail(why, -EINVAL, "%s belongs under [%s], and not [%s]", entry->key, table[index].section,
                    entry->section);
    if (reading->lines[index] != 0)
        return fail(why, -EINVAL, "%s is set on line %u too", entry->key, reading->lines[index]);
    if (entry->value[0] == '\0')
        return fail(why, -EINVAL, "%s has no value; remove the line to get its default", entry->key);
    reading->lines[index] = entry->line;
    int error = apply(index, entry->value, reading->result, why);
    return error < 0 ? fail(why, error, "%s is \"%s\": %s", entry->key, entry->value, why->text) : 0;
}

int settings_read(const struct setting_sources *sources, struct settings *result, struct reason *why)
{
    memset(result, 0, sizeof(*result));
    result->live = defaults;
    result->engine.driver = DRIVER_SETTINGS_DEFAULT;
    result->engine.limits =
        (struct engine_limits){.rank_lanes = LANES_DEFAULT, .user_lanes = 8192, .node_lanes = 16384};
    int first_error =
        sources->file ? ini_file_read(sources->file, on_entry, &(struct file_reading){.result = result}, why)
                      : 0;
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const char *option = sources->options[i];
        const char *text = option ? option : table[i].variable ? getenv(table[i].variable) : NULL;
        struct reason cause;
        int error = text && text[0] != '\0' ? apply(i, text, result, &cause) : 0;
        if (error < 0 && first_error == 0)
            first_error = fail(why, error, "%s%s is \"%s\": %s", option ? "--" : "",
                               option ? table[i].name : table[i].variable, text, cause.text);
    }
    result->engine.limits.shared_memory = result->live.limits[LIMIT_SHARED_MEMORY];
    return first_error;
}

int settings_reload(const struct setting_sources *sources, struct reason *why)
{
    static struct settings fresh;
    int error = settings_read(sources, &fresh, why);
    if (error < 0)
        return error;
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        bool is_live = i != SETTING_SOCKET && strcmp(table[i].section, "network") != 0;
        bool has_changed = table[i].read == read_key
                               ? memcmp(fresh.engine.key, settings.engine.key, NODE_KEY_BYTES) != 0
                               : strcmp(fresh.texts[i], settings.texts[i]) != 0;
        if (has_changed && !is_live)
            log_line(LOG_NOTICE, "the new %s takes effect when belayd is restarted", table[i].name);
    }
    settings.live = fresh.live;
    settings.engine.cpus = fresh.engine.cpus;
    settings.engine.limits = fresh.engine.limits;
    engine_review();
    return 0;
}
