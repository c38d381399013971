#include "libclient/core/buffer.h"

struct iovec buffer_piece(struct buffer *buffer, uint64_t offset, size_t length)
{
    if (buffer->user.iov_count == 0)
        return (struct iovec){(char *)buffer->user.base + offset, length};
    const struct iovec *pieces = buffer->user.base;
    if (offset < buffer->piece_offset || offset == 0)
        buffer_rewind(buffer);
    while (offset - buffer->piece_offset >= pieces[buffer->piece].iov_len)
        buffer->piece_offset += pieces[buffer->piece++].iov_len;
    const struct iovec *piece = &pieces[buffer->piece];
    uint64_t skip = offset - buffer->piece_offset;
    return (struct iovec){(char *)piece->iov_base + skip, min_u64(length, piece->iov_len - skip)};
}

static void move_pieces(struct buffer *buffer, uint64_t offset, char *bytes, size_t length, bool into_buffer)
{
    if (buffer->user.copy) {
        if (length > 0)
            buffer->user.copy(buffer->user.base, offset, bytes, length);
        return;
    }
    for (size_t done = 0; done < length;) {
        struct iovec piece = buffer_piece(buffer, offset + done, length - done);
        if (into_buffer)
            copy_bytes(piece.iov_base, bytes + done, piece.iov_len);
        else
            copy_bytes(bytes + done, piece.iov_base, piece.iov_len);
        done += piece.iov_len;
    }
}

void buffer_gather(struct buffer *buffer, uint64_t offset, void *bytes, size_t length)
{
    move_pieces(buffer, offset, bytes, length, false);
}

void buffer_scatter(struct buffer *buffer, uint64_t offset, const void *bytes, size_t length)
{
    move_pieces(buffer, offset, (void *)bytes, length, true);
}
