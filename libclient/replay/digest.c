#include "libclient/replay/digest.h"

#define XXH_INLINE_ALL /* libbelay links nothing but libc */
#include <xxhash.h>

uint64_t digest_long(uint64_t digest, const uint64_t *words, size_t count)
{
    return digest_word(digest, XXH3_64bits(words, count * sizeof(*words)));
}
