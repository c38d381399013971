/* A running digest of the frames that a rank sends. It must show chance differences, and resist nobody. */
#pragma once

#include "proto/base/macros.h"

#define DIGEST_ODD 0x9e3779b97f4a7c15
#define DIGEST_SHORT_WORDS 16

static ALWAYS_INLINE uint64_t digest_word(uint64_t digest, uint64_t word)
{
    unsigned __int128 product = (unsigned __int128)(digest ^ word ^ 0xa0761d6478bd642f) * DIGEST_ODD;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* For more than DIGEST_SHORT_WORDS. Unless `copy` is NULL it also writes them there, past the caches, and the
 * sums are made while it waits for memory. */
uint64_t digest_long(uint64_t digest, const uint64_t *words, size_t count, uint64_t *copy);

static ALWAYS_INLINE uint64_t digest_short(uint64_t digest, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        digest = digest_word(digest, words[i]);
    return digest;
}

static ALWAYS_INLINE uint64_t digest_words(uint64_t digest, const uint64_t *words, size_t count)
{
    return count > DIGEST_SHORT_WORDS ? digest_long(digest, words, count, NULL)
                                      : digest_short(digest, words, count);
}
