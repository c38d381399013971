/* Text handling that never allocates, so it is safe while other threads are parked. */
#pragma once

#include "proto/base/macros.h"

#define REASON_MAX 1024

/* Why something failed, as a clause for the user: lower case, no full stop. */
struct reason {
    char text[REASON_MAX];
};

/* Sets the reason and returns `error`, for `return fail(why, -EINVAL, ...)`. */
int fail(struct reason *why, int error, const char *format, ...) PRINTF_LIKE(3);
/* The same for a call that has just set errno: appends its text and returns it, negated. */
int fail_errno(struct reason *why, const char *format, ...) PRINTF_LIKE(2);

/* strerror without the locale's locks. Takes an errno of either sign. */
const char *errno_text(int error);

/* Copies as much as fits, and always ends the copy with a NUL. */
void copy_text(char *target, size_t capacity, const char *source);

bool ends_with(const char *text, const char *suffix);

/* The length of the printable UTF-8 character at `text`, or 0 for a control character or a stray byte. */
size_t printable_length(const char *text);

/* Copies `source`, writing each byte that is not printable UTF-8 as \xNN. */
void escape_text(char *target, size_t capacity, const char *source);

/* Fails for a line from getline() that is not of a plain text file, and says how to save that. */
int check_text_line(const char *line, size_t length, struct reason *why);

/* Parses a whole string as a number in [0, max]. */
bool parse_unsigned(const char *text, int base, uint64_t max, uint64_t *value);

/* The list has commas or spaces between its names. */
bool name_is_listed(const char *list, const char *name);
