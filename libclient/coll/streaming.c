#include "libclient/coll/streaming.h"

#include <emmintrin.h>
#include <string.h>

void streaming_copy(void *target, const void *source, size_t length)
{
    char *to = target;
    const char *from = source;
    size_t at = min_u64(-(uintptr_t)to % CACHE_LINE, length);
    memcpy(to, from, at);
    for (; at + CACHE_LINE <= length; at += CACHE_LINE) {
        /* All loads first: a line whose stores are held up goes to memory in parts. */
        const __m128i *in = (const __m128i *)(from + at);
        __m128i *out = (__m128i *)(to + at);
        __m128i a = _mm_loadu_si128(in), b = _mm_loadu_si128(in + 1), c = _mm_loadu_si128(in + 2),
                d = _mm_loadu_si128(in + 3);
        _mm_stream_si128(out, a);
        _mm_stream_si128(out + 1, b);
        _mm_stream_si128(out + 2, c);
        _mm_stream_si128(out + 3, d);
    }
    memcpy(to + at, from + at, length - at);
    _mm_sfence(); /* or the release that ends the request would not cover them */
}
