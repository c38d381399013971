/* A running digest of the frames that a rank sends. It must show chance differences, and resist nobody. */
#pragma once

#include "proto/base/macros.h"

static ALWAYS_INLINE uint64_t digest_word(uint64_t digest, uint64_t word)
{
    unsigned __int128 product = (unsigned __int128)(digest ^ word ^ 0xa0761d6478bd642f) * 0x9e3779b97f4a7c15;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t digest_long(uint64_t digest, const uint64_t *words, size_t count);

static ALWAYS_INLINE uint64_t digest_short(uint64_t digest, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        digest = digest_word(digest, words[i]);
    return digest;
}

static ALWAYS_INLINE uint64_t digest_words(uint64_t digest, const uint64_t *words, size_t count)
{
    return count > 16 ? digest_long(digest, words, count) : digest_short(digest, words, count);
}
