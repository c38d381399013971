/* Reading one setting's text. Each says in `why` what the value must be. */
#pragma once

#include "daemon/settings.h"

struct setting {
    const char *section, *name, *value, *variable, *help;
    int (*read)(const struct setting *setting, const char *text, struct settings *result, struct reason *why);
    size_t offset; /* in struct settings, for the readers that serve several */
    uint64_t min, max;
};

#define SETTING_READER(name) \
    int name(const struct setting *setting, const char *text, struct settings *result, struct reason *why)

SETTING_READER(read_text);
SETTING_READER(read_int);
SETTING_READER(read_count_limit);
SETTING_READER(read_size_limit);
SETTING_READER(read_seconds);
SETTING_READER(read_group);
SETTING_READER(read_cpus);
SETTING_READER(read_numa_node);
SETTING_READER(read_key);
SETTING_READER(read_ports);
