#include "libclient/core/copy.h"

#include <cpuid.h>
#include <immintrin.h>
#include <x86intrin.h>

#define ZEN_5_FAMILY 0x1a
#define STREAMING_MARGIN 50 /* it costs the reader something too */

__attribute__((target("avx2"))) static ALWAYS_INLINE void copy_32(unsigned char *to,
                                                                  const unsigned char *from)
{
    _mm256_storeu_si256((__m256i *)to, _mm256_loadu_si256((const __m256i *)from));
}

__attribute__((target("avx2"))) void copy_with_avx2(void *target, const void *source, size_t length)
{
    unsigned char *to = target;
    const unsigned char *from = source;
    copy_32(to, from);
    size_t at = 32 - (uintptr_t)to % 32; /* from here on, no store crosses a line */
    for (; at + 128 <= length; at += 128) {
        copy_32(to + at, from + at);
        copy_32(to + at + 32, from + at + 32);
        copy_32(to + at + 64, from + at + 64);
        copy_32(to + at + 96, from + at + 96);
    }
    for (; at + 32 <= length; at += 32)
        copy_32(to + at, from + at);
    copy_32(to + length - 32, from + length - 32);
}

static bool is_amd, uses_own_loop;

/* glibc copies large blocks with `rep movsb`. On AMD CPUs before Zen 5 that runs several times slower for
 * some alignments of a buffer against the ring. */
__attribute__((constructor)) static void choose_copy(void)
{
    unsigned unused, vendor = 0, version = 0;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    __get_cpuid(1, &version, &unused, &unused, &unused);
    __builtin_cpu_init();
    unsigned family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
    is_amd = vendor == signature_AMD_ebx;
    uses_own_loop = is_amd && family < ZEN_5_FAMILY && __builtin_cpu_supports("avx2");
}

bool copy_kernel_is_slow(void)
{
    return is_amd;
}

void copy_large(void *target, const void *source, size_t length)
{
    if (uses_own_loop)
        copy_with_avx2(target, source, length);
    else
        memcpy(target, source, length);
}

void copy_streaming(void *target, const void *source, size_t length)
{
    char *to = target;
    const char *from = source;
    size_t at = min_u64(-(uintptr_t)to % CACHE_LINE, length);
    memcpy(to, from, at);
    for (; at + CACHE_LINE <= length; at += CACHE_LINE) {
        /* All loads first: a line whose stores are held up goes to memory in parts. */
        const __m128i *in = (const __m128i *)(from + at);
        __m128i *out = (__m128i *)(to + at);
        __m128i a = _mm_loadu_si128(in), b = _mm_loadu_si128(in + 1);
        __m128i c = _mm_loadu_si128(in + 2), d = _mm_loadu_si128(in + 3);
        _mm_stream_si128(out, a);
        _mm_stream_si128(out + 1, b);
        _mm_stream_si128(out + 2, c);
        _mm_stream_si128(out + 3, d);
    }
    memcpy(to + at, from + at, length - at);
    _mm_sfence(); /* or the release that hands the bytes over would not cover them */
}

void copy_handing_over(struct choice *handover, void *target, const void *source, size_t length)
{
    unsigned streams = choice_make(handover, 0, STREAMING_MARGIN);
    uint64_t began = __rdtsc();
    (streams ? copy_streaming : copy_large)(target, source, length);
    choice_note(handover, streams, __rdtsc() - began, length);
}
