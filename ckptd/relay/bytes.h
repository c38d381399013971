/* A queue of bytes. A zeroed one is empty. */
#pragma once

#include "proto/launch/channel.h"

struct bytes {
    char *data;
    size_t start, end, room;
};

static inline size_t bytes_length(const struct bytes *bytes)
{
    return bytes->end - bytes->start;
}

/* The caller adds what it puts there to `end`. */
char *bytes_make_room(struct bytes *bytes, size_t length);
void bytes_append(struct bytes *bytes, const void *data, size_t length);
/* With its NUL. */
void bytes_append_text(struct bytes *bytes, const char *text);
void bytes_free(struct bytes *bytes);

void bytes_append_frame(struct bytes *bytes, const struct channel_frame *frame);
/* Returns 1 with a frame, whose body the caller frees; 0 if there is no whole one yet; or -EBADMSG. */
int bytes_take_frame(struct bytes *bytes, struct channel_frame *frame);
