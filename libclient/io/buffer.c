#include "libclient/io/buffer.h"

#include "libclient/core/layer_messages.h"

#define KEPT_MAX (80 * MIB)

static struct buffer kept;

static void release(struct buffer buffer)
{
    if (buffer.is_shared)
        belay_layer_free_shared(buffer.bytes);
    else
        belay_layer_free(buffer.bytes, buffer.length);
}

struct buffer buffer_take(size_t length)
{
    struct buffer buffer = kept;
    kept = (struct buffer){0};
    if (buffer.length >= length)
        return buffer;
    release(buffer);
    buffer = (struct buffer){belay_layer_alloc_shared(length), length, true};
    return buffer.bytes ? buffer : (struct buffer){belay_layer_alloc(length), length, false};
}

void buffer_give_back(struct buffer buffer)
{
    if (!kept.bytes && buffer.is_shared && buffer.length <= KEPT_MAX)
        kept = buffer;
    else
        release(buffer);
}
