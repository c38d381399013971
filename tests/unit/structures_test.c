#include "tests/unit/unit.h"

#include "libclient/core/buffer.h"
#include "libclient/core/map.h"

TEST(test_map_agrees_with_an_array)
{
    static char present[3000];
    uint64_t dice = test_seed();
    struct map map = {0};
    for (int step = 0; step < 200000; step++) {
        uint64_t index = roll(&dice, step % 40000 < 20000 ? sizeof(present) : 40);
        uint64_t key = (index + 1) << 12;
        assert_ptr_equal(map_find(&map, key), present[index] ? &present[index] : NULL);
        if (present[index])
            map_remove(&map, key);
        else
            assert_int_equal(map_add(&map, key, &present[index]), 0);
        present[index] ^= 1;
    }
    map_clear(&map);
}

static void check_copy(void (*copy)(void *, const void *, size_t), size_t shortest)
{
    unsigned char source[700], target[700], expected[700];
    for (size_t i = 0; i < sizeof(source); i++)
        source[i] = (unsigned char)(i % 251 + 1);
    for (size_t length = shortest; length < 600; length++) {
        for (size_t skew = 0; skew < 40; skew++) {
            memset(target, 0, sizeof(target));
            memset(expected, 0, sizeof(expected));
            memcpy(expected + skew, source + 3, length);
            copy(target + skew, source + 3, length);
            assert_true(memcmp(target, expected, sizeof(target)) == 0);
        }
    }
}

static void copy_any(void *target, const void *source, size_t length)
{
    copy_bytes(target, source, length);
}

TEST(test_copies_touch_exactly_their_bytes)
{
    check_copy(copy_any, 0);
    if (__builtin_cpu_supports("avx2"))
        check_copy(copy_with_avx2, 32);
}

TEST(test_iovec_buffer_reads_like_flat_memory_at_any_offset)
{
    uint64_t dice = test_seed();
    unsigned char flat[2000], backwards[2000], read[2000];
    struct iovec pieces[2000];
    size_t count = 0;
    for (size_t i = 0; i < sizeof(flat); i++)
        flat[i] = (unsigned char)roll(&dice, 256);
    for (size_t at = 0; at < sizeof(flat); at += pieces[count++].iov_len) {
        size_t length = min_u64(roll(&dice, 4) ? roll(&dice, 90) : 0, sizeof(flat) - at);
        pieces[count] = (struct iovec){backwards + sizeof(flat) - at - length, length};
    }
    struct buffer buffer = {.user = belay_iov(pieces, count)};
    buffer_write(&buffer, 0, flat, sizeof(flat));
    for (int step = 0; step < 5000; step++) {
        size_t offset = roll(&dice, sizeof(flat) + 1), length = roll(&dice, sizeof(flat) - offset + 1);
        buffer_read(&buffer, offset, read, length);
        assert_true(memcmp(read, flat + offset, length) == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_map_agrees_with_an_array),
        cmocka_unit_test(test_copies_touch_exactly_their_bytes),
        cmocka_unit_test(test_iovec_buffer_reads_like_flat_memory_at_any_offset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
