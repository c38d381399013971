#include "ckptd/launch/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct job job = {.daemon = -1};

void tell_run(enum channel_type type, int value, const void *body, size_t length)
{
    channel_send(CHANNEL_FD, type, value, body, length);
}

void tell_daemon(const struct control_message *message)
{
    if (job.daemon >= 0)
        control_send(job.daemon, message);
}

void notify(const char *text)
{
    channel_send_text(CHANNEL_FD, CHANNEL_NOTICE, 0, text);
}

void notifyf(const char *format, ...)
{
    char text[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    notify(text);
}

void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory) {
        notify("belay-ckptd is out of memory");
        exit(EXIT_NOT_STARTED);
    }
    return memory;
}
