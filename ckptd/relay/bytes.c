#include "ckptd/relay/bytes.h"

#include "ckptd/files/base/map.h"

#include <errno.h>
#include <stdlib.h>

char *bytes_make_room(struct bytes *bytes, size_t length)
{
    if (bytes->start == bytes->end)
        bytes->start = bytes->end = 0;
    if (bytes->room - bytes->end < length && bytes->start > 0) {
        memmove(bytes->data, bytes->data + bytes->start, bytes->end -= bytes->start);
        bytes->start = 0;
    }
    if (bytes->room - bytes->end < length) {
        bytes->room = 2 * (bytes->end + length);
        bytes->data = checked(realloc(bytes->data, bytes->room));
    }
    return bytes->data + bytes->end;
}

void bytes_append(struct bytes *bytes, const void *data, size_t length)
{
    if (length > 0)
        memcpy(bytes_make_room(bytes, length), data, length);
    bytes->end += length;
}

void bytes_append_text(struct bytes *bytes, const char *text)
{
    bytes_append(bytes, text, strlen(text) + 1);
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}

void bytes_append_frame(struct bytes *bytes, const struct channel_frame *frame)
{
    struct channel_header header = {(uint16_t)frame->type, (uint16_t)frame->line, frame->value,
                                    frame->length};
    bytes_append(bytes, &header, sizeof(header));
    bytes_append(bytes, frame->body, frame->length);
}

int bytes_take_frame(struct bytes *bytes, struct channel_frame *frame)
{
    struct channel_header header;
    if (bytes_length(bytes) < sizeof(header))
        return 0;
    memcpy(&header, bytes->data + bytes->start, sizeof(header));
    if (header.length > CHANNEL_BODY_MAX)
        return -EBADMSG;
    if (bytes_length(bytes) - sizeof(header) < header.length)
        return 0;
    *frame = (struct channel_frame){header.type, header.value, header.length,
                                    checked(malloc((size_t)header.length + 1)), header.line};
    *(char *)mempcpy(frame->body, bytes->data + bytes->start + sizeof(header), header.length) = '\0';
    bytes->start += sizeof(header) + header.length;
    return 1;
}
