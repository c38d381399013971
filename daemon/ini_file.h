/* An INI file, as people type and save one. */
#pragma once

#include "proto/base/text.h"

struct ini_entry {
    const char *section; /* empty above the first */
    const char *key;
    const char *value; /* without its quotes */
    unsigned line;
};

/* Stops at the first failure, and puts the file and the line before its reason. */
int ini_file_read(const char *path,
                  int (*on_entry)(void *context, const struct ini_entry *entry, struct reason *why),
                  void *context, struct reason *why);
