#include "libclient/replay/digest.h"

#define LANES 6 /* keep the multiplier busy */

uint64_t digest_long(uint64_t digest, const uint64_t *words, size_t count)
{
    uint64_t lanes[LANES] = {0};
    for (; count >= LANES; count -= LANES, words += LANES)
        for (unsigned lane = 0; lane < LANES; lane++)
            lanes[lane] = digest_word(lanes[lane], words[lane]);
    return digest_short(digest_short(digest, lanes, LANES), words, count);
}
