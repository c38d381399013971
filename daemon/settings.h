/* The daemon's network settings. Each is an option, or else a variable, by which a private daemon gets it. */
#pragma once

#include "daemon/engine/engine.h"

#include <getopt.h>
#include <stdio.h>

#define SETTING_COUNT 9
#define SETTING_OPTION 256 /* getopt's value for the first */

/* Fills in SETTING_COUNT options. */
void settings_list_options(struct option *options);
void settings_print_help(FILE *stream);

/* `given` has each option's value, or NULL. */
int settings_read(const char *const given[SETTING_COUNT], struct engine_settings *settings,
                  struct reason *why);
