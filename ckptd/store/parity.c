#include "ckptd/store/parity.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned char line __attribute__((vector_size(CACHE_LINE), aligned(1)));

static void add(unsigned char *sums, const unsigned char *bytes, size_t length)
{
    size_t at = 0;
    for (; at + sizeof(line) <= length; at += sizeof(line))
        *(line *)(sums + at) ^= *(const line *)(bytes + at);
    for (; at < length; at++)
        sums[at] ^= bytes[at];
}

void parity_add(unsigned char *sums, size_t row_bytes, uint64_t offset, const void *bytes, size_t length)
{
    for (size_t done = 0, step; done < length; done += step) {
        size_t column = (offset + done) % row_bytes;
        step = min_u64(length - done, row_bytes - column);
        add(sums + column, (const unsigned char *)bytes + done, step);
    }
}

struct stripe {
    int pack;
    uint64_t start, length;
    size_t row_bytes;
};

static struct stripe stripe_at(int pack, uint64_t offset)
{
    struct stat status = {0};
    fstat(pack, &status);
    uint64_t start = offset - offset % PACK_STRIPE_BYTES;
    uint64_t length =
        min_u64((uint64_t)status.st_size - min_u64(start, (uint64_t)status.st_size), PACK_STRIPE_BYTES);
    return (struct stripe){pack, start, length, min_u64(length / 2, PACK_ROW_BYTES)};
}

static int add_range(const struct stripe *stripe, uint64_t start, uint64_t end, unsigned char *sums)
{
    unsigned char *row = sums + PACK_ROW_BYTES;
    for (uint64_t at = start, step; at < end; at += step) {
        step = min_u64(end - at, PACK_ROW_BYTES);
        if (pread(stripe->pack, row, step, (off_t)(stripe->start + at)) != (ssize_t)step)
            return -EIO;
        parity_add(sums, stripe->row_bytes, at, row, step);
    }
    return 0;
}

static void copy_columns(const struct stripe *stripe, const unsigned char *sums, uint64_t offset,
                         size_t length, unsigned char *bytes)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = sums[(offset + i) % stripe->row_bytes];
}

int parity_rebuild(int pack, uint64_t offset, size_t length, void *bytes)
{
    struct stripe stripe = stripe_at(pack, offset);
    offset -= stripe.start;
    if (length == 0 || length > stripe.row_bytes || !range_fits(offset, length, stripe.length))
        return -ERANGE;
    unsigned char *sums = calloc(2, PACK_ROW_BYTES);
    int error = sums ? 0 : -ENOMEM;
    /* Only those columns, since the disk may refuse to read others. */
    for (int64_t at = (int64_t)(offset % stripe.row_bytes) - (int64_t)stripe.row_bytes;
         at < (int64_t)stripe.length && error == 0; at += (int64_t)stripe.row_bytes)
        if (at != (int64_t)offset && at + (int64_t)length > 0)
            error = add_range(&stripe, at < 0 ? 0 : (uint64_t)at,
                              min_u64((uint64_t)(at + (int64_t)length), stripe.length), sums);
    if (error == 0)
        copy_columns(&stripe, sums, offset, length, bytes);
    free(sums);
    return error;
}

static int check_stripe(const struct stripe *stripe, bool mends, size_t *wrong, unsigned char *sums)
{
    unsigned char *stored = sums + PACK_ROW_BYTES, *right = stored + PACK_ROW_BYTES;
    uint64_t parity_at = stripe->length - stripe->row_bytes;
    int error = add_range(stripe, 0, parity_at, memset(sums, 0, PACK_ROW_BYTES));
    if (error < 0)
        return error;
    copy_columns(stripe, sums, parity_at, stripe->row_bytes, right);
    if (pread(stripe->pack, stored, stripe->row_bytes, (off_t)(stripe->start + parity_at)) ==
            (ssize_t)stripe->row_bytes &&
        memcmp(stored, right, stripe->row_bytes) == 0)
        return 0;
    ++*wrong;
    return mends && (pwrite(stripe->pack, right, stripe->row_bytes, (off_t)(stripe->start + parity_at)) < 0 ||
                     fsync(stripe->pack) < 0)
               ? -errno
               : 0;
}

int parity_check(int pack, bool mends, size_t *wrong)
{
    unsigned char *sums = malloc(3 * PACK_ROW_BYTES);
    int error = sums ? 0 : -ENOMEM;
    for (struct stripe stripe = stripe_at(pack, 0); stripe.row_bytes > 0 && error == 0;
         stripe = stripe_at(pack, stripe.start + PACK_STRIPE_BYTES))
        error = check_stripe(&stripe, mends, wrong, sums);
    free(sums);
    return error;
}
