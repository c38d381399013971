/* The parser of one line of /proc/PID/maps. It needs no libc. */
#pragma once

#include "proto/base/macros.h"

struct maps_line {
    uint64_t start, end, offset;
    uint64_t major, minor, inode;
    bool readable, writable, executable, shared;
    char *name; /* points into the line; empty for anonymous memory */
};

static inline uint64_t maps_number(char **cursor, unsigned base)
{
    uint64_t value = 0;
    for (;; (*cursor)++) {
        char digit = **cursor;
        if (digit >= '0' && digit <= '9')
            value = value * base + (unsigned)(digit - '0');
        else if (base == 16 && digit >= 'a' && digit <= 'f')
            value = value * base + (unsigned)(digit - 'a' + 10);
        else
            break;
    }
    if (**cursor != '\0')
        (*cursor)++;
    return value;
}

/* Ends the line at `*cursor` with a NUL, moves the cursor to the next, and returns it. NULL at the end. */
static inline char *next_line(char **cursor)
{
    char *line = *cursor;
    if (*line == '\0')
        return NULL;
    while (**cursor != '\0' && **cursor != '\n')
        (*cursor)++;
    if (**cursor == '\n')
        *(*cursor)++ = '\0';
    return line;
}

/* Returns false for a line that is not a mapping, such as the fields of smaps. */
static inline bool maps_parse(char *line, struct maps_line *mapping)
{
    if (!((*line >= '0' && *line <= '9') || (*line >= 'a' && *line <= 'f')))
        return false;
    mapping->start = maps_number(&line, 16);
    mapping->end = maps_number(&line, 16);
    mapping->readable = line[0] == 'r';
    mapping->writable = line[1] == 'w';
    mapping->executable = line[2] == 'x';
    mapping->shared = line[3] == 's';
    line += sizeof("rwxp");
    mapping->offset = maps_number(&line, 16);
    mapping->major = maps_number(&line, 16);
    mapping->minor = maps_number(&line, 16);
    mapping->inode = maps_number(&line, 10);
    while (*line == ' ')
        line++;
    mapping->name = line;
    return true;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    for (; *prefix != '\0'; text++, prefix++)
        if (*text != *prefix)
            return false;
    return true;
}

/* The vDSO and its data pages: the kernel supplies them, so a restart moves them instead of loading them. */
static inline bool maps_is_kernel_area(const struct maps_line *mapping)
{
    return starts_with(mapping->name, "[vdso]") || starts_with(mapping->name, "[vvar");
}

/* The legacy vsyscall page, which lies above user space and is the same in every process. */
static inline bool maps_is_vsyscall(const struct maps_line *mapping)
{
    return starts_with(mapping->name, "[vsyscall]");
}
