/* What the unit tests share: cmocka, and dice that can be thrown again with BELAY_TEST_SEED. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* Belay has a function of that name */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline uint64_t test_seed(void)
{
    static uint64_t seed;
    if (seed == 0) {
        const char *given = getenv("BELAY_TEST_SEED");
        seed = given ? strtoull(given, NULL, 10) : (uint64_t)time(NULL);
        printf("BELAY_TEST_SEED=%lu\n", seed);
    }
    return seed;
}

/* A number below `bound`. */
static inline uint64_t roll(uint64_t *dice, uint64_t bound)
{
    uint64_t value = *dice += 0x9e3779b97f4a7c15ULL;
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
    return (value ^ value >> 32) % bound;
}

#define TEST(name) static void name(void **state __attribute__((unused)))
