#include "daemon/log.h"

#include "proto/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void log_line(int priority, const char *format, ...)
{
    char text[2 * REASON_MAX], escaped[4 * REASON_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    escape_text(escaped, sizeof(escaped), text);
    if (getenv("JOURNAL_STREAM") && getenv("NOTIFY_SOCKET"))
        fprintf(stderr, "<%d>%s\n", priority, escaped);
    else
        fprintf(stderr, "belayd: %s\n", escaped);
}
