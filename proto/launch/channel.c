#include "proto/launch/channel.h"

#include "proto/base/io.h"

#include <errno.h>
#include <stdlib.h>

int channel_send(int fd, enum channel_type type, int value, const void *body, size_t length)
{
    if (length > CHANNEL_BODY_MAX)
        return -EMSGSIZE;
    struct channel_header header = {.type = (uint16_t)type, .value = value, .length = (uint32_t)length};
    int error = write_fully(fd, &header, sizeof(header));
    return error < 0 ? error : write_fully(fd, body, length);
}

int channel_receive(int fd, struct channel_frame *frame)
{
    struct channel_header header;
    if (read_fully(fd, &header, sizeof(header)) != sizeof(header))
        return -ECONNRESET;
    if (header.length > CHANNEL_BODY_MAX)
        return -EBADMSG;
    char *body = malloc((size_t)header.length + 1);
    if (!body)
        return -ENOMEM;
    if (read_fully(fd, body, header.length) != header.length) {
        free(body);
        return -ECONNRESET;
    }
    body[header.length] = '\0';
    *frame = (struct channel_frame){
        .type = header.type, .value = header.value, .length = header.length, .body = body};
    return 0;
}
