/* The reduction kernels of each instruction set that this CPU has, against one element at a time. */
#include "libclient/coll/reducer.h"
#include "tests/unit/unit.h"

#define COUNT_MAX 300

struct scalar {
    size_t size;
    char family; /* 's'igned, 'u'nsigned or 'f'loating */
};

/* An element is a value, and then a second one for a complex number or a pair. */
static const struct {
    struct scalar first, second;
} types[TYPE_COUNT] = {
    {.first = {1, 's'}},  {.first = {2, 's'}},    {.first = {4, 's'}},  {.first = {8, 's'}},
    {.first = {1, 'u'}},  {.first = {2, 'u'}},    {.first = {4, 'u'}},  {.first = {8, 'u'}},
    {.first = {4, 'f'}},  {.first = {8, 'f'}},    {.first = {16, 'f'}}, {{4, 'f'}, {4, 'f'}},
    {{8, 'f'}, {8, 'f'}}, {{16, 'f'}, {16, 'f'}}, {{2, 's'}, {4, 's'}}, {{4, 's'}, {4, 's'}},
    {{8, 's'}, {4, 's'}}, {{4, 'f'}, {4, 's'}},   {{8, 'f'}, {4, 's'}}, {{16, 'f'}, {4, 's'}},
    {{4, 'f'}, {4, 'f'}}, {{8, 'f'}, {8, 'f'}},
};

static uint64_t dice;

/* A long double holds every value of every type. */
static long double load(struct scalar scalar, const char *bytes)
{
    union {
        uint64_t integer;
        float single;
        double twice;
        long double extended;
    } value = {0};
    memcpy(&value, bytes, scalar.size);
    if (scalar.family == 'f')
        return scalar.size == 4 ? value.single : scalar.size == 8 ? value.twice : value.extended;
    unsigned spare = 64 - 8 * (unsigned)scalar.size;
    return scalar.family == 'u' ? (long double)value.integer
                                : (long double)((int64_t)(value.integer << spare) >> spare);
}

static void store(struct scalar scalar, long double value, char *bytes)
{
    float single = (float)value;
    double twice = (double)value;
    int64_t integer = scalar.family == 'f' ? 0 : (int64_t)value;
    memcpy(bytes,
           scalar.family != 'f' ? (void *)&integer
           : scalar.size == 4   ? (void *)&single
           : scalar.size == 8   ? (void *)&twice
                                : &value,
           scalar.size);
}

/* One operation, rounded as that type would. */
static long double rounded(struct scalar scalar, long double a, char sign, long double b)
{
    if (scalar.size == 4)
        return sign == '+' ? (float)a + (float)b : (float)a * (float)b;
    if (scalar.size == 8)
        return sign == '+' ? (double)a + (double)b : (double)a * (double)b;
    return sign == '+' ? a + b : a * b;
}

static long double integer_result(unsigned op, struct scalar scalar, long double left, long double right)
{
    uint64_t a = left < 0 ? (uint64_t)(int64_t)left : (uint64_t)left;
    uint64_t b = right < 0 ? (uint64_t)(int64_t)right : (uint64_t)right;
    uint64_t results[] = {
        [BELAY_SUM] = a + b,         [BELAY_PRODUCT] = a * b,        [BELAY_LOGICAL_AND] = a && b,
        [BELAY_LOGICAL_OR] = a || b, [BELAY_LOGICAL_XOR] = !a != !b, [BELAY_BIT_AND] = a & b,
        [BELAY_BIT_OR] = a | b,      [BELAY_BIT_XOR] = a ^ b};
    return load(scalar, (const char *)&results[op]);
}

struct value {
    long double first, second;
};

static struct value expected(unsigned type, unsigned op, struct value a, struct value b)
{
    struct scalar scalar = types[type].first;
    if (op == BELAY_REPLACE || op == BELAY_NO_OP)
        return op == BELAY_REPLACE ? a : b;
    if ((op == BELAY_MIN_LOCATION || op == BELAY_MAX_LOCATION) && a.first == b.first)
        return a.second < b.second ? a : b;
    if (op == BELAY_MIN || op == BELAY_MAX || op >= BELAY_MIN_LOCATION)
        return (a.first < b.first) == (op == BELAY_MIN || op == BELAY_MIN_LOCATION) ? a : b;
    if (scalar.family != 'f')
        return (struct value){integer_result(op, scalar, a.first, b.first), 0};
    if (op == BELAY_SUM)
        return (struct value){rounded(scalar, a.first, '+', b.first),
                              rounded(scalar, a.second, '+', b.second)};
    return (struct value){rounded(scalar, rounded(scalar, a.first, '*', b.first), '+',
                                  -rounded(scalar, a.second, '*', b.second)),
                          rounded(scalar, rounded(scalar, a.first, '*', b.second), '+',
                                  rounded(scalar, a.second, '*', b.first))};
}

static size_t second_offset(unsigned type)
{
    return max_u64(types[type].first.size, types[type].second.size);
}

static struct value value_at(unsigned type, const char *element)
{
    return (struct value){load(types[type].first, element),
                          types[type].second.size ? load(types[type].second, element + second_offset(type))
                                                  : 0};
}

/* Small values are common, so that there are zeros and ties. */
static void draw(struct scalar scalar, char *bytes)
{
    uint64_t bits = roll(&dice, UINT64_MAX);
    if (roll(&dice, 2))
        store(scalar, (long double)(bits % 3), bytes);
    else if (scalar.family == 'f')
        store(scalar, (long double)(int64_t)bits / 3e15L, bytes);
    else
        memcpy(bytes, &bits, scalar.size);
}

static void check_kernel(const struct type_kernels *kernels, unsigned type, unsigned op)
{
    static char memory[3][COUNT_MAX * ELEMENT_MAX + 2 * CACHE_LINE];
    static struct value results[COUNT_MAX];
    size_t size = kernels[type].size, count = roll(&dice, COUNT_MAX);
    memset(memory, 0x55, sizeof(memory));
    char *operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = memory[i] + roll(&dice, CACHE_LINE);
    for (size_t i = 0; i < count; i++) {
        for (int side = 0; side < 2; side++) {
            draw(types[type].first, operands[side] + i * size);
            draw(types[type].second, operands[side] + i * size + second_offset(type));
        }
        results[i] = expected(type, op, value_at(type, operands[0] + i * size),
                              value_at(type, operands[1] + i * size));
    }
    char *to = operands[roll(&dice, 3)];
    kernels[type].by_op[op](operands[0], operands[1], to, count);
    for (size_t i = 0; i < count; i++) {
        struct value actual = value_at(type, to + i * size);
        if (actual.first != results[i].first || actual.second != results[i].second)
            print_error("type %u, operation %u, element %zu of %zu\n", type, op, i, count);
        assert_true(actual.first == results[i].first && actual.second == results[i].second);
    }
    assert_int_equal(to[count * size], 0x55);
}

static void check_set(const struct type_kernels *kernels)
{
    dice = test_seed();
    for (unsigned type = 0; type < TYPE_COUNT; type++)
        for (unsigned op = 0; op < BELAY_USER_OP; op++)
            for (int round = 0; round < 8 && kernels[type].by_op[op]; round++)
                check_kernel(kernels, type, op);
}

TEST(test_sse2_kernels_are_exact)
{
    check_set(kernels_sse2);
}

TEST(test_avx2_kernels_are_exact)
{
    if (strcmp(reducer_instruction_set(), "SSE2") == 0) {
        print_message("this CPU has no AVX2\n");
        skip();
    }
    check_set(kernels_avx2);
}

TEST(test_avx512_kernels_are_exact)
{
    if (strcmp(reducer_instruction_set(), "AVX-512") != 0) {
        print_message("this CPU has no AVX-512\n");
        skip();
    }
    check_set(kernels_avx512);
}

TEST(test_each_type_has_the_operations_that_mpi_gives_it)
{
    for (unsigned type = 0; type < TYPE_COUNT; type++) {
        for (unsigned op = 0; op < BELAY_USER_OP; op++) {
            bool is_defined = op >= BELAY_REPLACE        ? true
                              : op >= BELAY_MIN_LOCATION ? type >= BELAY_SHORT_INT
                              : op >= BELAY_LOGICAL_AND  ? type <= BELAY_UINT64
                              : op >= BELAY_MIN          ? type <= BELAY_LONG_DOUBLE
                                                         : type < BELAY_SHORT_INT;
            struct reducer reducer;
            assert_int_equal(!reducer_init(&reducer, &(struct belay_reduction){.op = op, .type = type}),
                             is_defined);
            assert_int_equal(reducer.size, second_offset(type) * (types[type].second.size ? 2 : 1));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sse2_kernels_are_exact),
        cmocka_unit_test(test_avx2_kernels_are_exact),
        cmocka_unit_test(test_avx512_kernels_are_exact),
        cmocka_unit_test(test_each_type_has_the_operations_that_mpi_gives_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
