#include "libclient/core/copy.h"

#include <cpuid.h>
#include <immintrin.h>
#include <sys/platform/x86.h>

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

static bool uses_own_loop;

/* glibc copies large blocks with `rep movsb`. On AMD CPUs that runs several times slower for some alignments
 * of a buffer against the ring. */
__attribute__((constructor)) static void choose_copy(void)
{
    unsigned unused, vendor = 0;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    uses_own_loop = vendor == signature_AMD_ebx && CPU_FEATURE_ACTIVE(AVX2);
}

void copy_large(void *target, const void *source, size_t length)
{
    if (uses_own_loop)
        copy_with_avx2(target, source, length);
    else
        memcpy(target, source, length);
}
