#include "proto/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int fail(struct reason *why, int error, const char *format, ...)
{
    struct reason built; /* an argument may be the old reason */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(built.text, sizeof(built.text), format, arguments);
    va_end(arguments);
    *why = built;
    return error;
}

int fail_errno(struct reason *why, const char *format, ...)
{
    int error = errno;
    struct reason built;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(built.text, sizeof(built.text), format, arguments);
    va_end(arguments);
    return fail(why, -error, "%s: %s", built.text, errno_text(error));
}

/* strerror() takes the locale's lock, which a parked thread may hold. */
static const char *errno_texts[EHWPOISON + 1];

__attribute__((constructor(101))) static void learn_errno_texts(void)
{
    for (int error = 0; error <= EHWPOISON; error++) {
        char room[32];
        const char *text = strerror_r(error, room, sizeof(room));
        errno_texts[error] = text == room ? NULL : text;
    }
}

const char *errno_text(int error)
{
    const char *text = abs(error) <= EHWPOISON ? errno_texts[abs(error)] : NULL;
    return text ? text : "Unknown error";
}

void copy_text(char *target, size_t capacity, const char *source)
{
    size_t length = strnlen(source, capacity - 1);
    memcpy(target, source, length);
    target[length] = '\0';
}

bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

size_t printable_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return bytes[0] >= 0x20 && bytes[0] != 0x7f;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    static const uint32_t smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

void escape_text(char *target, size_t capacity, const char *source)
{
    size_t used = 0;
    while (*source != '\0' && used + sizeof("\\xNN") <= capacity) {
        size_t length = printable_length(source);
        if (length == 0) {
            used += (size_t)snprintf(target + used, capacity - used, "\\x%02x", (unsigned char)*source++);
        } else {
            memcpy(target + used, source, length);
            used += length;
            source += length;
        }
    }
    target[used] = '\0';
}

bool parse_unsigned(const char *text, int base, uint64_t max, uint64_t *value)
{
    if (!text || !isxdigit((unsigned char)text[0]))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(text, &end, base);
    return errno == 0 && *end == '\0' && *value <= max;
}

int check_text_line(const char *line, size_t length, struct reason *why)
{
    const char *carriage_return = strchr(line, '\r');
    if (strlen(line) != length)
        return fail(why, -EINVAL, "it is not plain text; if it is UTF-16, save it as UTF-8");
    if (carriage_return && carriage_return[strspn(carriage_return, " \t\r\n")] != '\0')
        return fail(why, -EINVAL, "its lines end with a carriage return alone; save it with LF or CRLF");
    if (memmem(line, strcspn(line, "#;"), "\xc2\xa0", 2))
        return fail(why, -EINVAL,
                    "it has a no-break space, as text copied from a web page may; type a plain one");
    return 0;
}

bool name_is_listed(const char *list, const char *name)
{
    for (size_t length; *(list += strspn(list, ", ")) != '\0'; list += length)
        if ((length = strcspn(list, ", ")) == strlen(name) && memcmp(list, name, length) == 0)
            return true;
    return false;
}
