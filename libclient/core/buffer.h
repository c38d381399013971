/* Reading and writing a caller's buffer by offset, whichever of the three kinds it is. */
#pragma once

#include "libclient/core/copy.h"

#include <belay/belay.h>

struct buffer {
    struct belay_buffer user;
    /* The piece of an iovec array that was used last, so that a pass over it is linear. */
    size_t piece;
    uint64_t piece_offset;
};

static inline bool buffer_is_contiguous(const struct belay_buffer *buffer)
{
    return (buffer->iov_count | (uintptr_t)buffer->copy) == 0;
}

static inline void buffer_rewind(struct buffer *buffer)
{
    buffer->piece = 0;
    buffer->piece_offset = 0;
}

/* The contiguous memory at `offset`, up to `length` bytes of it, which must not be 0. Not for custom buffers.
 */
struct iovec buffer_piece(struct buffer *buffer, uint64_t offset, size_t length);

void buffer_gather(struct buffer *buffer, uint64_t offset, void *bytes, size_t length);
void buffer_scatter(struct buffer *buffer, uint64_t offset, const void *bytes, size_t length);

static ALWAYS_INLINE void buffer_read(struct buffer *buffer, uint64_t offset, void *bytes, size_t length)
{
    if (likely(buffer_is_contiguous(&buffer->user)))
        copy_bytes(bytes, (const char *)buffer->user.base + offset, length);
    else
        buffer_gather(buffer, offset, bytes, length);
}

static ALWAYS_INLINE void buffer_write(struct buffer *buffer, uint64_t offset, const void *bytes,
                                       size_t length)
{
    if (likely(buffer_is_contiguous(&buffer->user)))
        copy_bytes((char *)buffer->user.base + offset, bytes, length);
    else
        buffer_scatter(buffer, offset, bytes, length);
}
