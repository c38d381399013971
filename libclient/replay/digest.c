#include "libclient/replay/digest.h"

#include <emmintrin.h>
#include <string.h>

#define LINE_VECTORS (CACHE_LINE / sizeof(__m128i))
#define LINE_WORDS (CACHE_LINE / sizeof(uint64_t))

/* Each word adds itself, and the product of its halves under a key that is mixed anew for each line. */
struct sums {
    __m128i lanes[LINE_VECTORS];
    uint64_t key;
};

static ALWAYS_INLINE void add_line(struct sums *sums, const uint64_t *words)
{
    __m128i key = _mm_set1_epi64x((int64_t)digest_word(0, sums->key += DIGEST_ODD));
#pragma GCC unroll 4
    for (size_t i = 0; i < LINE_VECTORS; i++) {
        __m128i plain = _mm_loadu_si128((const __m128i *)words + i), keyed = _mm_xor_si128(plain, key);
        __m128i product = _mm_mul_epu32(keyed, _mm_srli_epi64(keyed, 32));
        sums->lanes[i] = _mm_add_epi64(sums->lanes[i], _mm_add_epi64(product, plain));
    }
}

static ALWAYS_INLINE void stream_line(uint64_t *to, const uint64_t *from)
{
    __m128i line[LINE_VECTORS];
#pragma GCC unroll 4
    for (size_t i = 0; i < LINE_VECTORS; i++)
        line[i] = _mm_loadu_si128((const __m128i *)from + i);
#pragma GCC unroll 4
    for (size_t i = 0; i < LINE_VECTORS; i++)
        _mm_stream_si128((__m128i *)to + i, line[i]);
}

uint64_t digest_long(uint64_t digest, const uint64_t *words, size_t count, uint64_t *copy)
{
    struct sums sums = {.key = digest};
    size_t at = 0;
    if (copy) {
        size_t ahead = -(uintptr_t)copy % CACHE_LINE / sizeof(*copy);
        memcpy(copy, words, ahead * sizeof(*copy));
        for (; at + ahead + LINE_WORDS <= count; at += LINE_WORDS) {
            stream_line(copy + at + ahead, words + at + ahead);
            add_line(&sums, words + at);
        }
        memcpy(copy + at + ahead, words + at + ahead, (count - at - ahead) * sizeof(*copy));
        _mm_sfence(); /* the service thread may read it */
    }
    for (; at + LINE_WORDS <= count; at += LINE_WORDS)
        add_line(&sums, words + at);
    uint64_t lanes[LINE_WORDS];
    memcpy(lanes, sums.lanes, sizeof(lanes));
    return digest_short(digest_short(digest, lanes, LINE_WORDS), words + at, count - at);
}
