/* Copying payloads. */
#pragma once

#include "libclient/core/choice.h"

#include <string.h>

/* For at least 32 bytes. */
void copy_large(void *target, const void *source, size_t length);
/* The loop that it uses on some CPUs. */
void copy_with_avx2(void *target, const void *source, size_t length);
/* Whether, on this CPU, cross-memory attach is mostly slower than two copies through the cache. */
bool copy_kernel_is_slow(void);

/* Stores past the cache, which spares fetching each line before it is overwritten. */
void copy_streaming(void *target, const void *source, size_t length);

#define HANDOVER_MIN (8 * KIB)

/* Writing lines that another core has read is quick if the two share a cache. If not, as between sockets or
 * an EPYC's dies, going through memory takes half the time. For at least HANDOVER_MIN bytes. */
void copy_handing_over(struct choice *handover, void *target, const void *source, size_t length);

#define COPY_SMALL_MAX 48

static ALWAYS_INLINE void copy_small(void *target, const void *source, size_t length)
{
    unsigned char *to = target;
    const unsigned char *from = source;
    if (length >= 8 && length <= 16) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length > 16) {
        memcpy(to, from, 16);
        memcpy(to + length / 2 - 8, from + length / 2 - 8, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length >= 4) {
        memcpy(to, from, 4);
        memcpy(to + length - 4, from + length - 4, 4);
    } else if (length > 0) {
        to[0] = from[0];
        to[length / 2] = from[length / 2];
        to[length - 1] = from[length - 1];
    }
}

/* Like memcpy, but with no call for what fits in a slot. */
static ALWAYS_INLINE void copy_bytes(void *target, const void *source, size_t length)
{
    if (length <= COPY_SMALL_MAX)
        copy_small(target, source, length);
    else
        copy_large(target, source, length);
}
