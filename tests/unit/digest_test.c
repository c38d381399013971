#include "tests/unit/unit.h"

#include "libclient/replay/digest.h"

#define WORDS_MAX 600
#define GUARD 16

static uint64_t words[WORDS_MAX];

static size_t fill(uint64_t *dice, bool with_zeros)
{
    for (size_t i = 0; i < WORDS_MAX; i++)
        words[i] = with_zeros ? 0 : roll(dice, UINT64_MAX);
    return DIGEST_SHORT_WORDS + 1 + roll(dice, WORDS_MAX - DIGEST_SHORT_WORDS);
}

TEST(test_copy_is_exact_and_leaves_the_digest_as_it_is)
{
    uint64_t dice = test_seed();
    for (unsigned trial = 0; trial < 2000; trial++) {
        uint64_t room[WORDS_MAX + 2 * GUARD] = {0}, *copy = room + 1 + roll(&dice, GUARD);
        size_t count = fill(&dice, false);
        assert_int_equal(digest_long(trial, words, count, copy), digest_long(trial, words, count, NULL));
        assert_memory_equal(copy, words, count * sizeof(*words));
        assert_int_equal(copy[-1] | copy[count], 0);
    }
}

TEST(test_flipped_bit_or_moved_word_changes_the_digest)
{
    uint64_t dice = test_seed();
    for (unsigned trial = 0; trial < 20000; trial++) {
        size_t count = fill(&dice, trial % 2), at = roll(&dice, count);
        uint64_t start = roll(&dice, UINT64_MAX), before = digest_long(start, words, count, NULL);
        words[at] ^= 1ULL << roll(&dice, 64);
        uint64_t flipped = digest_long(start, words, count, NULL), moved = words[at];
        assert_int_not_equal(flipped, before);
        size_t other = (at + 1 + roll(&dice, count - 1)) % count;
        words[at] = words[other];
        words[other] = moved;
        assert_int_not_equal(digest_long(start, words, count, NULL), flipped);
    }
}

int main(void)
{
    test_seed();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_copy_is_exact_and_leaves_the_digest_as_it_is),
        cmocka_unit_test(test_flipped_bit_or_moved_word_changes_the_digest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
