#include "libclient/io/coverage.h"

#include "libclient/io/cursor.h"

#include <string.h>

uint64_t coverage_grain(const struct stretch *stretch, int64_t low)
{
    uint64_t grain = 0;
    struct cursor cursor;
    for (cursor_open(&cursor, stretch); cursor.left > 0;) {
        struct row row = cursor_take(&cursor);
        grain |= (uint64_t)(row.position - low) | row.length | (row.count > 1 ? (uint64_t)row.stride : 0);
    }
    return grain;
}

void coverage_open(struct coverage *coverage, uint64_t *bits, int64_t low, int64_t high, uint64_t grain)
{
    *coverage = (struct coverage){bits, low, high, (unsigned)__builtin_ctzl(grain | (uint64_t)(high - low))};
    memset(bits, 0, coverage_bytes((uint64_t)(high - low) >> coverage->shift));
}

static ALWAYS_INLINE void set_bits(uint64_t *bits, uint64_t first, uint64_t count)
{
    for (uint64_t part; count > 0; first += part, count -= part) {
        part = min_u64(count, 64 - first % 64);
        bits[first / 64] |= UINT64_MAX >> (64 - part) << first % 64;
    }
}

void coverage_add(struct coverage *coverage, const struct stretch *stretch)
{
    unsigned shift = coverage->shift;
    uint64_t *bits = coverage->bits;
    struct cursor cursor;
    for (cursor_open(&cursor, stretch); cursor.left > 0;) {
        struct row row = cursor_take(&cursor);
        uint64_t first = (uint64_t)(row.position - coverage->low) >> shift;
        for (uint64_t i = 0; i < row.count; i++, first += (uint64_t)row.stride >> shift)
            set_bits(bits, first, row.length >> shift);
    }
}

int64_t coverage_find(const struct coverage *coverage, int64_t from, bool is_covered)
{
    uint64_t at = (uint64_t)(from - coverage->low) >> coverage->shift;
    uint64_t end = (uint64_t)(coverage->high - coverage->low) >> coverage->shift;
    for (; at < end; at = round_up(at + 1, 64)) {
        uint64_t word = (is_covered ? coverage->bits[at / 64] : ~coverage->bits[at / 64]) >> at % 64;
        if (word != 0) {
            at += (uint64_t)__builtin_ctzl(word);
            break;
        }
    }
    return coverage->low + (int64_t)(min_u64(at, end) << coverage->shift);
}
