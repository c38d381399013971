/* The daemon's settings. Each is a key of the configuration file and an option. Network settings are
 * variables too, by which a private daemon gets them. An option comes before a variable, and that before the
 * file. */
#pragma once

#include "daemon/engine/engine.h"

#include <getopt.h>
#include <stdio.h>

#define SETTING_COUNT 23
#define SETTING_OPTION 256 /* getopt's value for the first */
#define SETTING_SOCKET 0
#define NO_GROUP ((gid_t)-1)

/* For each user. */
enum limit {
    LIMIT_JOBS,
    LIMIT_ENDPOINTS,
    LIMIT_CONNECTIONS,
    LIMIT_SHARED_MEMORY,
    LIMIT_COUNT,
};

struct settings {
    /* A reload changes these, and the engine's CPUs and limits. */
    struct live_settings {
        gid_t admin_group;
        double client_timeout; /* seconds */
        uint64_t limits[LIMIT_COUNT];
    } live;
    const char *socket; /* or NULL */
    struct engine_settings engine;
    char texts[SETTING_COUNT][PATH_MAX]; /* as given; the pointers above lead here */
};

extern struct settings settings;

/* Where they come from. */
struct setting_sources {
    const char *file;                   /* or NULL */
    const char *options[SETTING_COUNT]; /* each one's value, or NULL */
};

/* Fills in SETTING_COUNT options. */
void settings_list_options(struct option *options);
void settings_print_help(FILE *stream);

/* On failure the rest still have their values or defaults. */
int settings_read(const struct setting_sources *sources, struct settings *result, struct reason *why);
/* Reads them again, and logs what has changed that needs a restart. On failure it changes nothing. */
int settings_reload(const struct setting_sources *sources, struct reason *why);
