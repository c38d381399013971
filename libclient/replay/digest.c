#include "libclient/replay/digest.h"

#include <emmintrin.h>

#define LANES 8 /* keep the multiplier busy */

static ALWAYS_INLINE uint64_t digest_lanes(uint64_t digest, const uint64_t *words, size_t count,
                                           uint64_t *copy)
{
    uint64_t lanes[LANES] = {0};
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
#pragma GCC unroll 8
        for (unsigned lane = 0; lane < LANES; lane++) {
            if (copy)
                _mm_stream_si64((long long *)&copy[at + lane], (long long)words[at + lane]);
            lanes[lane] = digest_word(lanes[lane], words[at + lane]);
        }
    }
    for (size_t i = at; copy && i < count; i++)
        copy[i] = words[i];
    return digest_short(digest_short(digest, lanes, LANES), words + at, count - at);
}

uint64_t digest_long(uint64_t digest, const uint64_t *words, size_t count)
{
    return digest_lanes(digest, words, count, NULL);
}

__attribute__((nonnull)) uint64_t digest_and_copy(uint64_t digest, const uint64_t *words, size_t count,
                                                  uint64_t *copy)
{
    digest = digest_lanes(digest, words, count, copy);
    _mm_sfence();
    return digest;
}
